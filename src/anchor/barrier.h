/* Older versions of runsc register for membarrier(2)'s private barrier each time that they start,
 * which is three times in a row for one boot, and each time the kernel waits some 10 ms. Only the
 * KVM platform ever asks for that barrier, and systrap's own filter forbids it. */
#ifndef GB_ANCHOR_BARRIER_H
#define GB_ANCHOR_BARRIER_H

/* From now on that registration returns 0 and does nothing, so the kernel goes on refusing the
 * barrier. No other call is affected. Needs root; a failure only leaves the boot slower. */
void gb_skip_barrier_registration(void);

#endif
