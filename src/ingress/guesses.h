/* The limit on wrong URLs, each of which costs the worker a query. A source that has sent too many
 * can use only URLs that have worked before. Safe with threads. */
#ifndef GB_INGRESS_GUESSES_H
#define GB_INGRESS_GUESSES_H

#include "ingress/http.h"

#include <sys/socket.h>

typedef struct gb_guesses gb_guesses;

/* Lasts as long as the process. Call it while files can still be read. */
gb_guesses *gb_guesses_new(void);

/* Sorts addresses into a fixed number of sources, which bounds the rate of all together. */
unsigned gb_guesses_source(const gb_guesses *guesses, const struct sockaddr_storage *peer);

/* GB_REFUSAL_NONE if the worker should be asked about the label. */
gb_refusal gb_guesses_judge(gb_guesses *guesses, unsigned source, const char *label);

/* Takes the worker's answer. */
void gb_guesses_record(gb_guesses *guesses, unsigned source, const char *label, bool open);

#endif
