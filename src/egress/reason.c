#include "egress/reason.h"

#include <string.h>

#define FORBIDDEN "403 Forbidden"
#define BAD_GATEWAY "502 Bad Gateway"
#define UNAVAILABLE "503 Service Unavailable"

const gb_reason_words gb_reasons[GB_REASON_COUNT] = {
    [GB_REASON_NOT_ALLOWLISTED] = {"not_allowlisted", FORBIDDEN,
                                   "the host is not on the list, and only the operator can add it"},
    [GB_REASON_PORT_NOT_ALLOWLISTED] = {"port_not_allowlisted", FORBIDDEN,
                                        "the host is on the list, but not with this port"},
    [GB_REASON_NOT_PUBLIC_HTTPS] = {"not_public_https", FORBIDDEN,
                                    "only CONNECT to port 443 of a public host name passes"},
    [GB_REASON_IP_LITERAL] = {"ip_literal", FORBIDDEN,
                              "a host can be reached by its name only, never by an address"},
    [GB_REASON_INVALID_HOST] = {"invalid_host", FORBIDDEN, "that is not a host name"},
    [GB_REASON_PRIVATE_ADDRESS] = {"private_address", FORBIDDEN,
                                   "the name has a private or reserved address, which no "
                                   "setting allows"},
    [GB_REASON_TLS_NAME_MISMATCH] = {"tls_name_mismatch", FORBIDDEN,
                                     "the TLS hello names another host than the tunnel did"},
    [GB_REASON_TLS_HELLO_INVALID] = {"tls_hello_invalid", FORBIDDEN,
                                     "the tunnel began as TLS, but not with a well-formed hello"},
    [GB_REASON_BAD_REQUEST] = {"bad_request", "400 Bad Request",
                               "send CONNECT HOST:PORT or a request for an http:// URL, as "
                               "strict HTTP/1.1 with a head of at most 64 KiB"},
    [GB_REASON_RESOLVE_FAILED] = {"resolve_failed", BAD_GATEWAY,
                                  "the name is allowed, but no address was found for it"},
    [GB_REASON_CONNECT_FAILED] = {"connect_failed", BAD_GATEWAY,
                                  "the host is allowed, but did not accept a connection"},
    [GB_REASON_UPSTREAM_FAILED] = {"upstream_failed", BAD_GATEWAY,
                                   "the host is allowed, but the operator's upstream proxy could "
                                   "not be reached, or did not answer as a proxy"},
    [GB_REASON_UPSTREAM_REFUSED] = {"upstream_refused", BAD_GATEWAY,
                                    "the host is allowed, but the operator's upstream proxy "
                                    "refused a tunnel to it, or wants another password"},
    [GB_REASON_OVERLOADED] = {"overloaded", UNAVAILABLE,
                              "too many connections are open: close some and try again"},
    [GB_REASON_TOO_MANY_ATTEMPTS] = {"too_many_attempts", UNAVAILABLE,
                                     "this call has made too many connections: reuse them, or "
                                     "go on in another call"},
    [GB_REASON_GRANT_CLOSED] = {"grant_closed", UNAVAILABLE,
                                "the call ended before the connection was made"},
    [GB_REASON_HTTPS_REQUIRED] = {"https_required", FORBIDDEN,
                                  "a credential's host is reached with an https:// URL"},
    [GB_REASON_METHOD_REFUSED] = {"method_refused", FORBIDDEN,
                                  "a mirror takes GET and HEAD, and no host takes TRACE"},
    [GB_REASON_PATH_REFUSED] = {"path_refused", FORBIDDEN,
                                "the path hides a .. or a control character, or is not UTF-8"},
    [GB_REASON_UPGRADE_REFUSED] = {"upgrade_refused", FORBIDDEN,
                                   "the broker carries no WebSocket: leave credentials out"},
    [GB_REASON_CREDENTIAL_UNAVAILABLE] =
        {"credential_unavailable", FORBIDDEN,
         "the host's credential is not, or no longer, the tenant's"},
    [GB_REASON_CERTIFICATE_INVALID] = {"certificate_invalid", BAD_GATEWAY,
                                       "the host's certificate does not verify: the operator can "
                                       "add its authority to egress.ca_file"},
    [GB_REASON_MIRROR_REDIRECT] = {"mirror_redirect", BAD_GATEWAY,
                                   "the mirror redirected to a place outside its URL"},
    [GB_REASON_ENCODING_REFUSED] = {"encoding_refused", BAD_GATEWAY,
                                    "the reply is packed in a way that the broker cannot read"},
    [GB_REASON_REQUEST_FAILED] =
        {"request_failed", BAD_GATEWAY,
         "the host gave no whole reply, and may have acted on the request"},
    [GB_REASON_NOT_RECORDED] = {"not_recorded", UNAVAILABLE,
                                "the request could not be recorded, and was not sent: try again"},
    [GB_REASON_ALLOWED] = {"allowlisted", "200 Connection established",
                           "the host and port are on the list, and every address is public"},
};

gb_reason gb_reason_from_name(const char *name)
{
    gb_reason reason = 0;
    while (reason < GB_REASON_COUNT && strcmp(gb_reasons[reason].name, name) != 0)
        reason++;
    return reason;
}
