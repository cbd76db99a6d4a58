/* A worker that is told when to use a door: vouch_test ADDRESS CA CERTIFICATE KEY. For each line of
 * its input it vouches for that id, and prints "ok" or why that failed. */
#include <glovebox/executor.h>

#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
    gb_executor_identity *identity;
    gb_execution *port;
    gb_error err;
    if (argc != 5 || !gb_executor_identity_load(argv[2], argv[3], argv[4], &identity, &err))
        return 2;
    gb_executor_options options =
        GB_INIT(gb_executor_options, .address = argv[1], .identity = identity);
    bool opened = gb_executor_open(&options, &port, &err);
    gb_executor_identity_free(identity);
    if (!opened)
        return 2;
    for (char id[64]; fgets(id, sizeof id, stdin); fflush(stdout)) {
        id[strcspn(id, "\n")] = '\0';
        puts(gb_executor_vouch(port, (const char *[]){id}, 1, &err) ? "ok" : err.message);
    }
    gb_execution_free(port);
    return 0;
}
