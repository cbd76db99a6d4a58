/* glovebox-build-init COMMAND...: process 1 of a RUN step. It runs the command under a sandbox's
 * system call filter, and carries its connections to the proxy, which is its only way out. */
#include "base/fd.h"
#include "base/unix.h"
#include "builder/dockerfile/step.h"
#include "confine/filter.h"
#include "egress/relay.h"
#include "egress/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define ACCEPT_RETRY_US 100000

typedef struct connection {
    int client, proxy;
} connection;

static void carry(void *argument)
{
    GB_AUTO_FREE connection *ends = argument;
    GB_AUTO_CLOSE int client = ends->client;
    GB_AUTO_CLOSE int proxy = ends->proxy;
    GB_CLEANUP(gb_flow_release) gb_flow outward = {.from = client, .to = proxy};
    GB_CLEANUP(gb_flow_release) gb_flow inward = {.from = proxy, .to = client};
    gb_relay(&outward, &inward, NULL);
}

static int connect_to_proxy(void)
{
    char byte = 0;
    GB_AUTO_CLOSE int proxy = -1;
    bool connected = gb_send_message(GB_BUILD_CHANNEL_FD, &byte, 1, -1, 0) &&
                     gb_receive_message(GB_BUILD_CHANNEL_FD, &byte, 1, &proxy) == 1 &&
                     gb_set_nonblocking(proxy);
    return connected ? gb_take_fd(&proxy) : -1;
}

static void accept_all(void *listener)
{
    for (;;) {
        connection *ends = gb_alloc(sizeof *ends);
        while ((ends->client = accept4(*(int *)listener, NULL, NULL, SOCK_NONBLOCK)) < 0)
            usleep(ACCEPT_RETRY_US);
        ends->proxy = connect_to_proxy();
        if (ends->proxy >= 0 && gb_start_detached(NULL, carry, ends))
            continue;
        gb_close(&ends->client);
        gb_close(&ends->proxy);
        free(ends);
    }
}

static int listen_as_proxy(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(GB_BUILD_PROXY_PORT),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    GB_AUTO_CLOSE int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool listening = listener >= 0 &&
                     bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
                     listen(listener, SOMAXCONN) == 0;
    return listening ? gb_take_fd(&listener) : -1;
}

static int await_command(pid_t command)
{
    int status = 0;
    for (pid_t ended; (ended = (pid_t)TEMP_FAILURE_RETRY(wait(&status))) != command;)
        if (ended < 0)
            return 1;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

int main(int argc, char **argv)
{
    static int listener;
    gb_error err;
    if (!gb_filter_sandbox(gb_filter_add_no_attributes, &err)) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    unlink("/tmp/" GB_BUILD_TMP_FILLER);
    bool ready = argc > 1 && fcntl(GB_BUILD_CHANNEL_FD, F_SETFD, FD_CLOEXEC) == 0 &&
                 (listener = listen_as_proxy()) >= 0 &&
                 gb_start_detached(NULL, accept_all, &listener);
    pid_t command = ready ? fork() : -1;
    if (command < 0) {
        perror(GB_BUILD_INIT ": cannot start the step");
        return 1;
    }
    if (command > 0)
        _exit(await_command(command));
    execvp(argv[1], argv + 1);
    int cause = errno;
    dprintf(STDERR_FILENO, "%s: %s\n", argv[1], strerror(cause));
    _exit(cause == ENOENT ? 127 : 126);
}
