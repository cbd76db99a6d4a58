/* Older versions of runsc register for membarrier(2)'s private barrier each time that they start,
 * which is three times in a row for one boot, and each time the kernel waits some 10 ms. Only the
 * KVM platform ever asks for that barrier, and systrap's own filter forbids it. */
#ifndef GB_ANCHOR_BARRIER_H
#define GB_ANCHOR_BARRIER_H

/* From now on that registration returns 0 and does nothing, so the kernel goes on refusing the
 * barrier. No other call is affected. Needs root; a failure only leaves the boot slower. */
void gb_skip_barrier_registration(void);

/* gVisor moves its standard streams to descriptor 256 and up. Linux then grows its table, and in a
 * process with threads waits as long for that. A child's table is as large as its parent needs, so
 * this leaves /dev/null open there. A failure only leaves the boot slower. */
void gb_widen_descriptor_table(void);

#endif
