/* The guest is started from a descriptor, so that no file of the host is mounted in the sandbox,
 * and /proc/self/exe is then no path. Before main, static glibc aborts on that while it looks for
 * the directory that $ORIGIN would stand for. The guest loads no library, so it gives glibc's own
 * value for "unknown". */
const char *_dl_get_origin(void);

const char *_dl_get_origin(void)
{
    return (const char *)-1; // NOLINT(performance-no-int-to-ptr)
}
