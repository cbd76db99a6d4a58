/* The client's half of the reaper: a thread that tells the executor which sandboxes are still
 * wanted. Only environment ids travel. */
#ifndef GB_WIRE_CLIENT_VOUCHER_H
#define GB_WIRE_CLIENT_VOUCHER_H

#include "wire/client/client.h"

typedef struct gb_voucher gb_voucher;

gb_voucher *gb_voucher_new(const gb_client *client, const gb_executor_options *options);
bool gb_voucher_add(gb_voucher *voucher, const gb_handle *handle, int64_t period_ms, gb_error *err);
void gb_voucher_forget(gb_voucher *voucher, const gb_handle *handle);
void gb_voucher_free(gb_voucher *voucher);

#endif
