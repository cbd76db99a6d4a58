/* The two ends of sudo.h that are programs of their own. Both are copies of the guest's. */
#include "base/fd.h"
#include "base/text.h"
#include "base/unix.h"
#include "guest/real_ids/variable.h"
#include "guest/sudo.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define REAL_SUDO "/usr/bin/sudo"
#define KEPT_PATH "/etc/sudoers.d/glovebox-run"
#define WORDS_BYTES_MAX (4 * 1024 * 1024)

/* Without these, nothing under sudo would find the proxy or trust the sandbox's authority. A built
 * image has a shorter list under another name, for the steps of a Dockerfile. */
#define KEPT_VARIABLES                                                                             \
    "Defaults env_keep += \"http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY "      \
    "NODE_USE_ENV_PROXY JAVA_TOOL_OPTIONS SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE "        \
    "PIP_CERT GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS APT_CONFIG SYSTEM_WGETRC\"\n"

/* The caller sends its head once with each of these descriptors, in this order. */
enum {
    DIRECTORY = STDERR_FILENO + 1,
    WORDS, /* a file of the arguments and then the variables, each ending in a NUL */
    DESCRIPTORS,
};

typedef struct head {
    uint32_t argument_count;
    mode_t umask;
} head;

static int fail(const char *what)
{
    fprintf(stderr, "sudo: %s: %s\n", what, strerrordesc_np(errno));
    return 1;
}

static void keep_variables(void)
{
    if (access(KEPT_PATH, F_OK) != 0)
        gb_write_file(AT_FDCWD, KEPT_PATH, KEPT_VARIABLES, 0440);
}

static int exec_real(char **argv, char **environment)
{
    execve(REAL_SUDO, argv, environment);
    return fail("cannot start " REAL_SUDO);
}

static int watch_signals(const int *signals)
{
    sigset_t set;
    sigemptyset(&set);
    for (; *signals; signals++)
        sigaddset(&set, *signals);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return signalfd(-1, &set, SFD_CLOEXEC);
}

/* Waits for a signal or for a byte from the other end. Returns which came, or 0 if that has gone.
 */
static int await_either(int peer, int signals, uint8_t *value)
{
    struct pollfd watches[] = {{peer, POLLIN, 0}, {signals, POLLIN, 0}};
    struct signalfd_siginfo signalled;
    TEMP_FAILURE_RETRY(poll(watches, GB_COUNT(watches), -1));
    if (watches[0].revents)
        return recv(peer, value, 1, 0) == 1 ? POLLIN : 0;
    *value = read(signals, &signalled, sizeof signalled) > 0 ? (uint8_t)signalled.ssi_signo : 0;
    return POLLPRI;
}

/* The caller. */

static bool write_words(int file, char **argv)
{
    GB_AUTO_BUFFER words = {0};
    for (char ***list = (char **[]){argv, environ, NULL}; *list; list++)
        for (char **word = *list; *word; word++)
            gb_buffer_append(&words, *word, strlen(*word) + 1);
    return gb_write_all(file, words.data, words.length);
}

static int send_request(int argc, char **argv)
{
    const struct sockaddr_un address = {AF_UNIX, GB_SUDO_SOCKET};
    const head sent = {(uint32_t)argc, umask(0)};
    int ends[2];
    GB_AUTO_CLOSE int guest = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    GB_AUTO_CLOSE int directory = open(".", O_PATH | O_CLOEXEC);
    GB_AUTO_CLOSE int words = memfd_create("sudo", MFD_CLOEXEC);
    if (!write_words(words, argv) ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    GB_AUTO_CLOSE int ours = ends[0];
    GB_AUTO_CLOSE int theirs = ends[1];
    const int fds[DESCRIPTORS] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, directory, words};
    for (size_t i = 0; i < DESCRIPTORS; i++)
        if (!gb_send_message(ours, &sent, sizeof sent, fds[i], 0))
            return -1;
    bool asked = connect(guest, (const struct sockaddr *)&address, sizeof address) == 0 &&
                 gb_send_message(guest, "", 1, theirs, 0);
    return asked ? gb_take_fd(&ours) : -1;
}

static int call(int argc, char **argv)
{
    /* A standard descriptor that is closed would be taken by one of ours. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return 1;
    int signals =
        watch_signals((int[]){SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, 0});
    int runner = send_request(argc, argv);
    if (runner < 0 || signals < 0)
        return fail("cannot ask the sandbox's first process");
    uint8_t value;
    int came;
    while ((came = await_either(runner, signals, &value)) == POLLPRI)
        send(runner, &value, 1, MSG_NOSIGNAL);
    errno = ECONNRESET;
    return came ? value : fail("the process that ran it has gone");
}

/* The runner. Its standard input is the socket to the caller. */

/* What a dynamic loader drops for a setuid program, which it cannot tell this one to be. */
static bool is_unsafe(const char *variable)
{
    static const char *const starts[] = {
        "LD_",          "GLIBC_TUNABLES=",   "GCONV_PATH=",   "GETCONF_DIR=",
        "LOCPATH=",     "MALLOC_",           "NIS_PATH=",     "NLSPATH=",
        "RES_OPTIONS=", "RESOLV_HOST_CONF=", "TZDIR=",        "HOSTALIASES=",
        "LOCALDOMAIN=", "OPENSSL_",          "MUSL_LOCPATH=", (GB_REAL_IDS_VARIABLE "="),
    };
    for (size_t i = 0; i < GB_COUNT(starts); i++)
        if (gb_starts_with(variable, starts[i]))
            return true;
    return false;
}

static bool read_words(int file, gb_buffer *words)
{
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    errno = E2BIG;
    if (size > WORDS_BYTES_MAX ||
        pread(file, gb_buffer_reserve(words, size), size, 0) != (ssize_t)size)
        return false;
    gb_buffer_commit(words, size);
    return true;
}

static int become_sudo(const head *request, const int *fds, const char *user, const char *group)
{
    GB_AUTO_BUFFER words = {0};
    GB_AUTO_ACCOUNT account = {0};
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (dup2(fds[fd], fd) < 0)
            return 1;
    if (!read_words(fds[WORDS], &words) || fchdir(fds[DIRECTORY]) != 0 ||
        !gb_account_find(user, &account) ||
        setgroups(account.groups.length / sizeof(gid_t), (const void *)account.groups.data) != 0)
        return fail("cannot take over from its caller");
    GB_AUTO_STRINGS argv = {0}, environment = {0};
    for (size_t at = 0; at < words.length; at += strlen(words.data + at) + 1)
        if (argv.count < GB_MAX(request->argument_count, 1))
            gb_strings_add(&argv, words.data + at);
        else if (!is_unsafe(words.data + at))
            gb_strings_add(&environment, words.data + at);
    gb_strings_add(&environment, "LD_PRELOAD=" GB_SUDO_LIBRARY);
    gb_strings_adopt(&environment, gb_format(GB_REAL_IDS_VARIABLE "=%s:%s", user, group));
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setpgid(0, 0);
    umask(request->umask);
    /* Without the library, sudo would take its caller for root. */
    return argv.count && access(GB_SUDO_LIBRARY, R_OK) == 0
               ? exec_real(argv.items, environment.items)
               : fail("cannot start as its caller");
}

static int run(const char *user, const char *group)
{
    head request;
    int fds[DESCRIPTORS];
    for (size_t i = 0; i < DESCRIPTORS; i++)
        if (gb_receive_message(STDIN_FILENO, &request, sizeof request, &fds[i]) != sizeof request)
            return 1;
    keep_variables();
    int children = watch_signals((int[]){SIGCHLD, 0});
    pid_t sudo = children < 0 ? -1 : fork();
    if (sudo == 0)
        _exit(become_sudo(&request, fds, user, group));
    if (sudo < 0)
        return 1;
    setpgid(sudo, sudo);
    close_range(STDOUT_FILENO, (unsigned)children - 1, 0);
    int status;
    for (uint8_t signal; waitpid(sudo, &status, WNOHANG) == 0;) {
        int came = await_either(STDIN_FILENO, children, &signal);
        if (came == POLLIN) /* A terminal's signals are for the whole group. */
            kill(signal == SIGINT || signal == SIGQUIT || signal == SIGWINCH ? -sudo : sudo,
                 signal);
        if (!came)
            return kill(-sudo, SIGKILL);
    }
    uint8_t code = (uint8_t)(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
    return send(STDIN_FILENO, &code, 1, MSG_NOSIGNAL) != 1;
}

int gb_sudo_main(int argc, char **argv)
{
    if (getuid() != 0)
        return call(argc, argv);
    if (argc == 4 && strcmp(argv[1], GB_SUDO_RUNNER) == 0)
        return run(argv[2], argv[3]);
    keep_variables();
    return exec_real(argv, environ);
}
