/* A cluster's database is PostgreSQL, so the statements of this directory may use its dialect. */
#ifndef GB_WORKER_CLUSTER_SQL_H
#define GB_WORKER_CLUSTER_SQL_H

/* The one clock that all workers share. */
#define GB_SQL_NOW "CAST(EXTRACT(EPOCH FROM now()) * 1000 AS BIGINT)"

#endif
