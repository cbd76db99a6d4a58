/* The TLS name check, with an OpenSSL server behind it as the judge of what a hello names. The
 * input is what a sandbox sends into a tunnel. */
#include "egress/hello.h"
#include "fuzz/support/target.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>

#define HOST "api.example.com"

static int check_served_name(SSL *connection, int *alert, void *unused)
{
    (void)alert, (void)unused;
    const char *name = SSL_get_servername(connection, TLSEXT_NAMETYPE_host_name);
    REQUIRE(!name || strcasecmp(name, HOST) == 0 || strcasecmp(name, HOST ".") == 0);
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static void serve(const gb_buffer *passed)
{
    static SSL_CTX *server;
    if (!server) {
        server = SSL_CTX_new(TLS_server_method());
        SSL_CTX_set_security_level(server, 0);
        SSL_CTX_set_tlsext_servername_callback(server, check_served_name);
    }
    SSL *connection = SSL_new(server);
    SSL_set_bio(connection, BIO_new_mem_buf(passed->data, (int)passed->length),
                BIO_new(BIO_s_null()));
    SSL_accept(connection);
    SSL_free(connection);
    ERR_clear_error();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    gb_hello_check check = {.expected = HOST}, slow = check;
    GB_AUTO_BUFFER passed = {0};
    GB_AUTO_BUFFER trickled = {0};
    gb_screening word =
        run_screen((gb_screen){gb_screen_hello, &check}, data, size, SIZE_MAX, &passed);
    REQUIRE(word != GB_SCREEN_END && passed.length == (word == GB_SCREEN_OPAQUE ? size : 0));
    REQUIRE(word != GB_SCREEN_REFUSED || check.refusal != GB_REASON_ALLOWED);
    REQUIRE(is_one_line(check.named));
    /* How the bytes are cut into packets changes nothing. */
    REQUIRE(run_screen((gb_screen){gb_screen_hello, &slow}, data, size, size / 64 + 1, &trickled) ==
            word);
    REQUIRE(same_bytes(&passed, &trickled));
    if (passed.length)
        serve(&passed);
    return 0;
}
