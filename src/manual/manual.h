/* The manual pages, the shell's completion, the commented configuration and the page of keys,
 * written from the tables that the programs themselves read. This runs during the build, and is not
 * installed. */
#ifndef GB_MANUAL_MANUAL_H
#define GB_MANUAL_MANUAL_H

#include "base/buffer.h"
#include "cli/dispatch.h"
#include "config/key.h"

/* glovebox(1), glovebox-VERB(1) and glovebox.yaml(5), in roff. */
void gb_manual_overview(gb_buffer *page);
void gb_manual_verb(gb_buffer *page, const gb_named_verb *named);
void gb_manual_keys(gb_buffer *page, const gb_key *keys, size_t count);

void gb_manual_bash_completion(gb_buffer *script);

/* Every key as "#KEY: DEFAULT", below its explanation on lines that start with "# ". */
void gb_manual_configuration(gb_buffer *file, const gb_key *keys, size_t count);

/* docs/configuration-keys.md, in Markdown. */
void gb_manual_key_page(gb_buffer *page, const gb_key *keys, size_t count);

/* What a key means and which values it takes, for free(). */
char *gb_manual_explain(const gb_key *key);

#endif
