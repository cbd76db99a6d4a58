/* The host's files that a microVM is made of. The operator chose them, so they are trusted. The
 * executor boots from them, and `glovebox doctor` looks for them. */
#ifndef GB_RUNTIMES_MICROVM_H
#define GB_RUNTIMES_MICROVM_H

#include "base/strings.h"
#include "config/sections/sandbox.h"

#include <sys/types.h>

#define GB_QEMU "/usr/bin/qemu-system-x86_64"
#define GB_QEMU_VIRTIOFSD "/usr/lib/qemu/virtiofsd" /* part of QEMU until version 8 */
#define GB_VIRTIOFSD "/usr/libexec/virtiofsd"       /* its successor, with other options */

typedef struct gb_microvm_parts {
    gb_strings modules; /* paths, in the order to load them */
    dev_t kvm;          /* 0 on the emulator */
    bool has_qemu_virtiofsd;
} gb_microvm_parts;

/* Checks that all are there. Even after a failure the caller releases `parts`. */
bool gb_microvm_find_parts(const gb_sandbox_config *config, gb_microvm_parts *parts, gb_error *err);
void gb_microvm_parts_release(gb_microvm_parts *parts);

#endif
