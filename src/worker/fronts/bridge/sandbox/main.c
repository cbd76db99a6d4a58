/* glovebox-call: one call over the bridge, for shell scripts. It runs in the sandbox as the
 * script's user, and nothing trusts it. It is static, since bash cannot open a unix socket and an
 * image need hold nothing else that can. */
#include "base/fd.h"

#include <err.h>
#include <fcntl.h>
#include <glovebox/execution.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define REFUSED 1
#define MISUSED 2

static const char usage[] =
    "usage: glovebox-call [--get FIELD] TOOL [ARGUMENT]...\n"
    "Calls a tool, and prints its result as JSON, or just one field of it. An ARGUMENT is\n"
    "  NAME=TEXT    NAME:=JSON    NAME@FILE (- is stdin)    or a JSON object of several\n"
    "as in: glovebox-call --get body http.fetch url=https://api.example.com/\n";

static json_t *json_argument(const char *text)
{
    json_error_t problem;
    json_t *value = json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
    if (!value)
        errx(MISUSED, "%.80s is not JSON: %s", text, problem.text);
    return value;
}

static json_t *file_argument(const char *path)
{
    GB_AUTO_BUFFER text = {0};
    ssize_t size = -1;
    GB_AUTO_CLOSE int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY);
    if (fd >= 0)
        size = gb_read_full(fd, gb_buffer_reserve(&text, GB_BRIDGE_LINE_MAX + 4),
                            GB_BRIDGE_LINE_MAX + 1);
    if (size < 0)
        err(MISUSED, "cannot read %s", path);
    if (size > GB_BRIDGE_LINE_MAX)
        errx(REFUSED, "too_large: %s is over 2 MiB: send its path to a tool that takes one", path);
    gb_buffer_commit(&text, (size_t)size);
    return json_stringn(text.data, text.length);
}

static void add_argument(json_t *arguments, const char *word)
{
    if (word[strspn(word, " \t\r\n")] == '{') {
        json_object_update_new(arguments, json_argument(word));
        return;
    }
    size_t length = strcspn(word, "=:@");
    const char *mark = word + length;
    if (!length || !*mark || (*mark == ':' && mark[1] != '='))
        errx(MISUSED, "write NAME=TEXT, NAME:=JSON or NAME@FILE in place of %.80s", word);
    json_t *value = *mark == '='   ? json_string(mark + 1)
                    : *mark == ':' ? json_argument(mark + 2)
                                   : file_argument(mark + 1);
    if (json_object_setn_new(arguments, word, length, value) != 0)
        errx(MISUSED, "%.*s is not UTF-8 text", (int)length, word);
}

static json_t *exchange(const char *path, const json_t *request)
{
    GB_AUTO_FREE char *line = json_dumps(request, JSON_COMPACT);
    if (!line)
        errx(MISUSED, "the tool's name is not UTF-8 text");
    if (strlen(line) > GB_BRIDGE_LINE_MAX)
        errx(REFUSED, "too_large: the request is over 2 MiB: put large data in a file");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    GB_SET_STRING(address.sun_path, path);
    int bridge = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    FILE *replies = fdopen(bridge, "r");
    if (!replies || connect(bridge, (struct sockaddr *)&address, sizeof address) != 0)
        err(REFUSED, "cannot reach the bridge, which closes when its script ends");
    json_t *reply = NULL;
    if (gb_write_all(bridge, line, strlen(line)) && gb_write_all(bridge, "\n", 1))
        reply = json_loadf(replies, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL);
    fclose(replies);
    if (!reply)
        errx(REFUSED, "outcome_unknown: the bridge closed with no reply");
    return reply;
}

/* A string goes as its exact bytes, so that it can be redirected to a file. */
static void print(const json_t *value)
{
    if (json_is_string(value))
        fwrite(json_string_value(value), 1, json_string_length(value), stdout);
    else if (json_dumpf(value, stdout, JSON_COMPACT | JSON_ENCODE_ANY) == 0)
        putchar('\n');
    if (fflush(stdout) != 0 || ferror(stdout))
        err(REFUSED, "the call was made, but its result cannot be written");
}

int main(int argc, char **argv)
{
    const char *field = argc > 2 && strcmp(argv[1], "--get") == 0 ? argv[2] : NULL;
    char **words = argv + (field ? 3 : 1);
    if (!*words || **words == '-') {
        bool asked = *words && strcmp(*words, "--help") == 0;
        fputs(usage, asked ? stdout : stderr);
        return asked ? 0 : MISUSED;
    }
    const char *path = getenv("GLOVEBOX_BRIDGE_SOCKET"), *token = getenv("GLOVEBOX_BRIDGE_TOKEN");
    if (!path || !token)
        errx(MISUSED, "there is no bridge: only sandbox.run_script opens one");
    json_auto_t *arguments = json_object();
    for (char **word = words + 1; *word; word++)
        add_argument(arguments, *word);
    json_auto_t *request =
        json_pack("{s:s, s:s, s:O}", "token", token, "call", *words, "arguments", arguments);
    json_auto_t *reply = exchange(path, request);
    const char *code, *message;
    if (json_unpack(reply, "{s:{s:s, s:s}}", "error", "code", &code, "message", &message) == 0)
        errx(REFUSED, "%s: %s", code, message);
    const json_t *result = json_object_get(reply, "result");
    if (field && !json_object_get(result, field))
        errx(MISUSED, "the call was made, but its result has no field %.80s", field);
    print(field ? json_object_get(result, field) : result);
    return 0;
}
