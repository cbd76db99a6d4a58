/* Real curl through both transports. test_proxy.py starts this inside the sealed network. */
#include "support/check.h"

#include "base/clock.h"
#include "base/fd.h"
#include "process/spawn.h"

#include <glovebox/transport.h>

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

typedef struct subject {
    const char *name;
    bool (*construct)(const gb_transport_options *, gb_transport **, gb_error *);
} subject;

static int require_sealed_network(void **state)
{
    (void)state;
    char namespace[64] = {0};
    const char *sealed = getenv("GLOVEBOX_SEALED_NETWORK");
    return !sealed || readlink("/proc/self/ns/net", namespace, sizeof namespace - 1) < 0 ||
           strcmp(sealed, namespace) != 0;
}

static void note(void *context, const gb_egress_decision *decision)
{
    gb_buffer_printf(context, "%s %d;", decision->reason, decision->allowed);
}

static int curl(const char *proxy, const char *url, char output[256])
{
    int ends[2], status;
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    GB_AUTO_CLOSE int reader = ends[0];
    GB_AUTO_FREE char *program = gb_find_program("curl");
    gb_spawn spawn = {.argv = (const char *[]){program, "-q", "-sf", "--proxy", proxy, url, NULL},
                      .fds = (int[]){-1, ends[1], -1},
                      .fd_count = 3};
    gb_child child;
    ASSERT_OK(gb_child_start(&spawn, &child, &err));
    gb_close(&ends[1]);
    memset(output, 0, 256);
    assert_true(gb_read_full(reader, output, 255) >= 0);
    assert_true(gb_child_wait(&child, GB_NEVER, &status));
    return status;
}

static void only_public_https_passes(void **state)
{
    static const char *const cases[][2] = {
        {"https://api.example.com/hello", "public_https"},
        {"https://packages.example.org/hello", "public_https"},
        {"http://api.example.com/hello", "not_public_https"},
        {"http://api.example.com:443/hello", "not_public_https"},
        {"https://api.example.com:8443/", "not_public_https"},
        {"https://localhost/", "not_public_https"},
        {"https://printer.local/", "not_public_https"},
        {"https://203.0.113.66/", "ip_literal"},
        {"https://private.example.com/", "private_address"},
        {"https://link-local.example.com/", "private_address"},
    };
    const subject *tested = *state;
    for (size_t i = 0; i < GB_COUNT(cases); i++) {
        GB_AUTO_BUFFER decisions = {0};
        gb_transport_options options =
            GB_INIT(gb_transport_options, .context = &decisions, .on_decision = note);
        gb_transport *transport;
        ASSERT_OK(tested->construct(&options, &transport, &err));
        char output[256];
        int status = curl(gb_transport_proxy_url(transport), cases[i][0], output);
        gb_transport_free(transport);
        bool allowed = strcmp(cases[i][1], "public_https") == 0;
        GB_AUTO_FREE char *expected = gb_format("%s_%s %d;", tested->name, cases[i][1], allowed);
        assert_string_equal(decisions.data, expected);
        assert_string_equal(output, allowed ? "hello\n" : "");
        assert_int_equal(status == 0, allowed);
    }
}

static void a_freed_transport_stops_listening(void **state)
{
    (void)state;
    const int could_not_connect = 7;
    gb_transport *transport;
    ASSERT_OK(gb_browser_transport_new(NULL, &transport, &err));
    GB_AUTO_FREE char *proxy = gb_copy_string(gb_transport_proxy_url(transport));
    char output[256];
    assert_int_equal(curl(proxy, "https://api.example.com/hello", output), 0);
    gb_transport_free(transport);
    assert_int_equal(curl(proxy, "https://api.example.com/hello", output), could_not_connect);
}

int main(void)
{
    subject browser = {"browser", gb_browser_transport_new};
    subject unsubscribe = {"unsubscribe", gb_unsubscribe_transport_new};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(only_public_https_passes, &browser),
        cmocka_unit_test_prestate(only_public_https_passes, &unsubscribe),
        cmocka_unit_test(a_freed_transport_stops_listening),
    };
    return cmocka_run_group_tests(tests, require_sealed_network, NULL);
}
