/* What a microVM's kernel starts with, made afresh for each boot. */
#ifndef GB_EXECD_MECHANISMS_MICROVM_INITRAMFS_H
#define GB_EXECD_MECHANISMS_MICROVM_INITRAMFS_H

#include "runtimes/microvm.h"

/* Writes an initramfs of the modules and the open program `guest`. Sets errno. */
bool gb_microvm_write_initramfs(const gb_microvm_parts *parts, int guest, int archive);

#endif
