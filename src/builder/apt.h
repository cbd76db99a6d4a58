/* What an image build borrows from the host's apt: where Debian is, and how to get there. It asks
 * apt itself, so the format of the host's source files does not matter. */
#ifndef GB_BUILDER_APT_H
#define GB_BUILDER_APT_H

#include "base/buffer.h"

#include <glovebox/error.h>

#define GB_DEBIAN_KEYRING "/usr/share/keyrings/debian-archive-keyring.gpg"

/* A Debian release, such as "bookworm", for free(), and a sources.list with that release, its
 * updates and its security fixes. The release is the host's own on Debian, and stable elsewhere.
 * There, `sources` stays empty if apt knows no mirror of it. */
bool gb_apt_sources(char **release, gb_buffer *sources, gb_error *err);

/* An apt.conf with the host's settings for downloads. It may hold a proxy's password. */
bool gb_apt_settings(gb_buffer *settings, gb_error *err);

#endif
