/* Whom a process runs as. With root that is any account of the image, read afresh each time. */
#ifndef GB_GUEST_ACCOUNTS_H
#define GB_GUEST_ACCOUNTS_H

#include "base/buffer.h"

#include <sys/types.h>

typedef struct gb_account {
    uid_t user;
    gid_t group;
    gb_buffer groups;  /* each a gid_t */
    char *name, *home; /* the name is NULL for an id that /etc/passwd lacks */
} gb_account;

#define GB_AUTO_ACCOUNT GB_CLEANUP(gb_account_release) gb_account

/* The one account of a sandbox without root. */
gb_account gb_account_plain(uid_t id);

/* Takes what Docker's USER does: a name or an id, with an optional group after a colon. */
bool gb_account_find(const char *given, gb_account *account);

/* Takes its ids for good. Root keeps its capabilities. Safe in a child that shares our memory. */
bool gb_account_become(const gb_account *account);

void gb_account_release(gb_account *account);

#endif
