/* What the worker does at SIGHUP. */
#ifndef GB_WORKER_RELOAD_H
#define GB_WORKER_RELOAD_H

#include "config/daemon.h"
#include "worker/egress/boundary.h"
#include "worker/fronts/http/certificate.h"

/* Reads the keys under `egress`, `policy`, `tenants`, `credentials` and `tls` again, with the files
 * that they name, and logs how that went. A part that fails stays as it was. `from_root` is the
 * listener of config/root_files.h. */
void gb_worker_reload(const gb_daemon *daemon, int from_root, gb_boundary *boundary,
                      gb_certificates *certificates);

#endif
