/* glovebox setup: leaves a server running for one person, and prints their MCP client's entry. */
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/host/checks.h"
#include "cli/run/allow.h"
#include "cli/setup/credentials.h"
#include "cli/setup/e2b.h"
#include "cli/setup/files.h"
#include "cli/setup/service.h"
#include "cli/verb.h"
#include "config/config.h"
#include "images/catalog.h"
#include "process/spawn.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-@$"

typedef struct setup_options {
    const char *user, *image;
    gb_strings allow, credentials;
    bool root, e2b;
} setup_options;

/* All that setup is to write. */
typedef struct plan {
    gb_buffer text; /* of the configuration */
    json_t *secrets;
    gb_digest *state; /* takes in all that the server reads at its start */
} plan;

static void release(plan *p)
{
    gb_buffer_release(&p->text);
    json_decref(p->secrets);
    gb_digest_free(p->state);
}

static bool check_user(const char *user, gb_error *err)
{
    if (!user)
        return GB_FAIL(err, GB_BAD_REQUEST, "say who is to use the server: --user NAME");
    GB_AUTO_FREE char *shown = gb_printable(user);
    return (!user[strspn(user, NAME_CHARACTERS)] && getpwnam(user)) ||
           GB_FAIL(err, GB_BAD_REQUEST, "there is no user \"%.80s\": give --user a login name",
                   shown);
}

static bool find_image(const char *image_dir, const char *name, char digest[GB_IMAGE_DIGEST_SIZE],
                       gb_error *err)
{
    GB_AUTO_CLOSE int directory = open(image_dir, O_PATH | O_CLOEXEC);
    return gb_image_resolve(directory, name, digest, err);
}

/* Whoever has built the image `data` wants it used. */
static const char *usual_image(void)
{
    GB_AUTO(gb_config) *defaults = NULL;
    char digest[GB_IMAGE_DIGEST_SIZE];
    gb_error err;
    return gb_config_load("/dev/null", NULL, &defaults, &err) &&
                   find_image(defaults->sandbox.image_dir, "data", digest, &err)
               ? "data"
               : "base";
}

/* A host of --allow can be reached without an approval in any case, so it serves for packages too.
 */
static bool compose_egress(const setup_options *options, plan *p, gb_error *err)
{
    GB_AUTO_STRINGS destinations = {0};
    GB_AUTO_STRINGS egress = {0};
    json_auto_t *credentials = json_array();
    for (size_t i = 0; i < options->allow.count; i++)
        gb_strings_add(&destinations, options->allow.items[i]);
    for (size_t i = 0; i < options->credentials.count; i++)
        if (!gb_setup_read_credential(options->credentials.items[i], credentials, p->secrets,
                                      &destinations, err))
            return false;
    if (!gb_allow_overrides(&destinations, &egress, err) ||
        !gb_allow_package_overrides(&options->allow, &egress, err))
        return false;
    for (size_t i = 0; i < egress.count; i++) {
        char *value = egress.items[i];
        const char *key = strsep(&value, "=");
        gb_buffer_printf(&p->text, "%s: %s\n", key, value);
    }
    for (size_t i = 0; i < json_array_size(credentials); i++) {
        GB_AUTO_FREE char *entry = json_dumps(json_array_get(credentials, i), 0);
        gb_buffer_printf(&p->text, "%s  - %s\n", i ? "" : "credentials:\n", entry);
    }
    return true;
}

/* Every value has been checked, and holds nothing that YAML's double quotes would change. */
static bool compose(const setup_options *options, const char *user, plan *p, gb_error *err)
{
    if (options->image && !gb_image_check_name(options->image, err))
        return false;
    gb_buffer_printf(&p->text, "socket_owner: \"%s\"\nsandbox.image: \"%s\"\n", user,
                     options->image ? options->image : usual_image());
    if (options->root || options->e2b)
        gb_buffer_append_text(&p->text, "policy.root: allow\n");
    if (options->e2b)
        gb_buffer_append_text(&p->text, GB_SETUP_E2B_SETTINGS);
    return compose_egress(options, p, err);
}

static bool names_only_the_user(const setup_options *options)
{
    return !options->image && !options->allow.count && !options->credentials.count;
}

/* The operator's own file serves if it already does all that was asked. */
static bool configure(const setup_options *options, const char *user, const plan *p,
                      gb_config **config, gb_error *err)
{
    if (!gb_is_operators_file(GB_DEFAULT_CONFIG))
        return gb_setup_store_secrets(p->secrets, p->state, err) &&
               gb_write_setup_file(GB_DEFAULT_CONFIG, p->text.data, err) &&
               gb_config_load(NULL, NULL, config, err);
    if (!gb_config_load(NULL, NULL, config, err))
        return false;
    const gb_worker_config *worker = &(*config)->worker;
    if (names_only_the_user(options) &&
        (!(options->root || options->e2b) || (*config)->sandbox.root == GB_ROOT_ALLOW) &&
        (!options->e2b || (worker->e2b_listen && (*config)->ingress.listen)) &&
        worker->socket_owner && strcmp(worker->socket_owner, user) == 0 &&
        (*config)->service.auth_mode == GB_AUTH_DEV &&
        gb_strings_contain(&worker->listen, GB_DEFAULT_LISTEN)) {
        fputs("Keeping your own " GB_DEFAULT_CONFIG ".\n", stderr);
        return true;
    }
    fprintf(stderr, "Setup would have written:\n\n%s\n", p->text.data);
    return GB_FAIL(err, GB_CONFIGURATION,
                   GB_DEFAULT_CONFIG
                   " is your own, and setup does not change it. Move it away, or "
                   "add those of the lines above that it lacks, leave auth_mode and listen at "
                   "their defaults, and run setup with no option but --user, --root and --e2b");
}

/* In a process of its own, since a build takes over the mount namespace and the signals. */
static bool build_image(const char *name, gb_error *err)
{
    const int fds[] = {-1, STDERR_FILENO, STDERR_FILENO};
    const gb_spawn spawn = {
        (const char *const[]){gb_installed_program(), "image", "build", name, NULL},
        (const char *const *)environ, .fds = fds, .fd_count = GB_COUNT(fds)};
    gb_child child = {0};
    int status = 0;
    fprintf(stderr, "Building the image %s, which takes about a minute.\n", name);
    if (!gb_child_start(&spawn, &child, err))
        return false;
    return (gb_child_wait(&child, GB_NEVER, &status) && status == 0) ||
           GB_FAIL(err, GB_INTERNAL, "the image %s was not built: see the message above", name);
}

static bool provide_image(const gb_sandbox_config *sandbox, const char *name, gb_digest *state,
                          gb_error *err)
{
    char digest[GB_IMAGE_DIGEST_SIZE];
    if (!find_image(sandbox->image_dir, name, digest, err) &&
        (!build_image(name, err) || !find_image(sandbox->image_dir, name, digest, err)))
        return false;
    gb_digest_update(state, digest, strlen(digest));
    return true;
}

/* With too old a runsc the server starts, and then no sandbox does. */
static bool check_runsc(const gb_config *config, gb_error *err)
{
    const gb_host_check *check = gb_installation_checks;
    while (strcmp(check->name, "runsc") != 0)
        check++;
    gb_host_report report = {.config = config};
    gb_error lack;
    bool passed = check->run(&report, &lack);
    gb_buffer_release(&report.found);
    return passed || GB_FAIL(err, GB_CONFIGURATION, "%s: %s", lack.message, check->remedy);
}

static bool start(const gb_config *config, bool e2b, gb_digest *state, gb_error *err)
{
    GB_AUTO_CLOSE int file = open(config->file, O_RDONLY | O_CLOEXEC);
    char sha256[GB_SHA256_SIZE];
    if (file < 0 || !gb_sha256_fd(file, UINT64_MAX, sha256, NULL))
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot read %s", config->file);
    gb_digest_update(state, sha256, sizeof sha256);
    if (!gb_install_programs(state, err) ||
        !provide_image(&config->sandbox, config->sandbox.image, state, err) ||
        (e2b && !provide_image(&config->sandbox, GB_SETUP_E2B_IMAGE, state, err)))
        return false;
    gb_digest_finish(state, sha256);
    return gb_service_ensure(sha256, e2b, err);
}

static void report(const gb_config *config, const char *user)
{
    const gb_destination_list *allowed = &config->egress.policy.destinations;
    fprintf(stderr, "Glovebox is running for %s, with the image %s.\nCommands can reach ", user,
            config->sandbox.image);
    for (size_t i = 0; i < allowed->count; i++)
        fprintf(stderr, "%s%s:%u", i ? ", " : "", allowed->items[i].host, allowed->items[i].port);
    fputs(allowed->count ? ".\n" : "no host.\n", stderr);
    for (size_t i = 0; i < config->egress.credentials.count; i++)
        fprintf(stderr, "They can use the credential %s.\n",
                config->egress.credentials.items[i].name);
    gb_service_explain();
}

/* Only the entry goes to stdout. */
static void print_entry(bool root)
{
    fputs("\nPaste this into your MCP client's settings. To share files, add to \"args\":\n"
          "    \"--in\", \"~/for-the-model\", \"--out\", \"~/from-the-model\"\n\n",
          stderr);
    json_auto_t *entry = json_pack("{s:{s:{s:s, s:[s, s, s, s, s*]}}}", "mcpServers", "glovebox",
                                   "command", gb_installed_program(), "args", "mcp", "--brief",
                                   "--session", "default", root ? "--root" : NULL);
    json_dumpf(entry, stdout, JSON_INDENT(2));
    putchar('\n');
}

static bool run(gb_invocation *invocation, gb_error *err)
{
    const setup_options *options = invocation->options;
    const char *user = options->user ? options->user : getenv("SUDO_USER");
    GB_CLEANUP(release) plan p = {.secrets = json_object(), .state = gb_digest_new()};
    if (geteuid() != 0)
        return GB_FAIL(err, GB_FORBIDDEN, "setup needs root to install a server: use sudo");
    if (!check_user(user, err) || !compose(options, user, &p, err))
        return false;
    umask(022);
    GB_AUTO_CLOSE int lock = -1;
    GB_AUTO(gb_config) *config = NULL;
    if (!gb_check_no_other_installation(err) || !gb_service_claim(&lock, err) ||
        !configure(options, user, &p, &config, err) || !check_runsc(config, err) ||
        !start(config, options->e2b, p.state, err))
        return false;
    report(config, user);
    if (options->e2b)
        return gb_setup_report_e2b(config, err);
    print_entry(options->root);
    return true;
}

#define FIELD(name) offsetof(setup_options, name)

static const gb_option options[] = {
    {"user", GB_OPTION_TEXT, FIELD(user), "NAME",
     .help = "who may use the server (default: whoever ran sudo)"},
    {"allow", GB_OPTION_STRINGS, FIELD(allow), "HOST:PORT",
     .help = "let commands reach this destination, and install packages from it"},
    {"credential", GB_OPTION_STRINGS, FIELD(credentials), "SPEC",
     .help = "lend calls a secret: name=NAME,host=HOST,file=FILE[,header=H][,scheme=S]"},
    {"root", GB_OPTION_FLAG, FIELD(root), .help = "let runs have root inside their sandboxes"},
    {"e2b", GB_OPTION_FLAG, FIELD(e2b),
     .help = "serve E2B's clients, with root, and print their variables"},
    {"image", GB_OPTION_TEXT, FIELD(image), "NAME",
     .help = "the image to run in (default: data if it is built, else base)"},
};

static const gb_action action = {
    .summary = "Leave a server running for one person's MCP client",
    .options = options,
    .option_count = GB_COUNT(options),
    .options_size = sizeof(setup_options),
    .run = run,
};

const gb_verb gb_verb_setup = {&action, 1};
