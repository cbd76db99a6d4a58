#include "execd/requests.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/lock.h"
#include "base/log.h"
#include "execd/captures.h"
#include "execd/provision.h"
#include "images/search.h"
#include "wire/codec.h"
#include "wire/protocol.h"

#include <string.h>
#include <sys/socket.h>

#define REQUEST_BYTES_MAX (1024 * 1024)
#define CLIENT_TIMEOUT_MS 10000
#define SERVING_MAX 2048

typedef struct request {
    gb_server *server;
    gb_link link;
    json_t *message;
} request;

static bool reply(request *self, json_t *message)
{
    gb_wire_put(&self->link, GB_WIRE_REPLY, message);
    return true;
}

static bool read_handle(const request *self, gb_handle *handle, gb_error *err)
{
    return gb_handle_decode(json_object_get(self->message, "handle"), handle, err);
}

static bool provision_from(request *self, gb_restore *restore, gb_error *err)
{
    gb_fleet *fleet = self->server->fleet;
    GB_CLEANUP(gb_owned_spec_release) gb_owned_spec owned = {0};
    gb_handle handle;
    if (!gb_spec_decode(json_object_get(self->message, "spec"), &owned, err) ||
        (restore &&
         !gb_take_restore(fleet, &owned.spec, self->message, &self->link, restore, err)) ||
        !gb_fleet_provision(fleet, &owned.spec, restore, &handle, err))
        return false;
    reply(self, json_pack("{s:o, s:I, s:o, s:o*}", "handle", gb_handle_encode(&handle), "vouch_ms",
                          (json_int_t)self->server->vouch_ms, "features", gb_wire_features(),
                          "info", restore ? gb_restore_info_encode(&restore->info) : NULL));
    if (!gb_link_drain(&self->link, gb_now_ms() + CLIENT_TIMEOUT_MS))
        gb_fleet_vouch(fleet, handle.environment_id, false);
    return true;
}

static bool provision(request *self, gb_error *err)
{
    return provision_from(self, NULL, err);
}

static bool restore(request *self, gb_error *err)
{
    gb_restore from = {.stream = -1};
    bool restored = provision_from(self, &from, err);
    gb_close(&from.stream);
    gb_scratch_volume_release(&from.memory);
    return restored;
}

static bool capture(request *self, gb_error *err)
{
    gb_handle handle;
    return read_handle(self, &handle, err) &&
           gb_serve_capture(self->server->fleet, &handle, self->message, &self->link, err);
}

static bool destroy(request *self, gb_error *err)
{
    gb_handle handle;
    return read_handle(self, &handle, err) && gb_fleet_destroy(self->server->fleet, &handle, err) &&
           reply(self, json_object());
}

static bool pass(request *self, gb_message_kind kind, gb_error *err)
{
    gb_handle handle;
    return read_handle(self, &handle, err) &&
           gb_fleet_pass(self->server->fleet, &handle, kind, self->link.fd, err);
}

static bool execute(request *self, gb_error *err)
{
    return pass(self, GB_MESSAGE_EXECUTE, err);
}

static bool files(request *self, gb_error *err)
{
    return pass(self, GB_MESSAGE_FILES, err);
}

static bool processes(request *self, gb_error *err)
{
    return pass(self, GB_MESSAGE_PROCESSES, err);
}

static bool vouch(request *self, gb_error *err)
{
    (void)err;
    json_t *gone = json_array();
    for (int current = 0; current < 2; current++) {
        json_t *ids = json_object_get(self->message, current ? "current" : "stale");
        for (size_t i = 0; i < json_array_size(ids); i++) {
            const char *id = gb_json_string(json_array_get(ids, i));
            if (id && !gb_fleet_vouch(self->server->fleet, id, current))
                json_array_append_new(gone, json_string(id));
        }
    }
    return reply(self, json_pack("{s:o}", "gone", gone));
}

static bool status(request *self, gb_error *err)
{
    json_t *message;
    if (!gb_fleet_status(self->server->fleet, &message, err))
        return false;
    json_object_set_new(message, "vouch_ms", json_integer(self->server->vouch_ms));
    json_object_set_new(message, "features", gb_wire_features());
    return reply(self, message);
}

static bool image(request *self, gb_error *err)
{
    const char *name = gb_json_string(json_object_get(self->message, "name"));
    char digest[GB_IMAGE_DIGEST_SIZE];
    return gb_image_resolve(self->server->images, name ? name : "", digest, err) &&
           reply(self, json_pack("{s:s}", "digest", digest));
}

static bool match_image(request *self, gb_error *err)
{
    const char *reference = gb_json_string(json_object_get(self->message, "reference"));
    char name[GB_ID_SIZE];
    return gb_image_match(self->server->images, reference ? reference : "", name, err) &&
           reply(self, json_pack("{s:s}", "name", name));
}

static const struct {
    const char *name;
    bool (*serve)(request *self, gb_error *err);
} operations[] = {
    {"provision", provision},
    {"execute", execute},
    {"files", files},
    {"destroy", destroy},
    {"vouch", vouch},
    {"status", status},
    {"image", image},
    {"processes", processes},
    {"capture", capture},
    {"restore", restore},
    {"match_image", match_image},
};

static bool dispatch(request *self, gb_error *err)
{
    if (!gb_wire_expect(&self->link, GB_WIRE_REQUEST, gb_now_ms() + CLIENT_TIMEOUT_MS,
                        &self->message, err))
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "the request is malformed, too large or too slow");
    if (json_integer_value(json_object_get(self->message, "protocol")) != GB_PROTOCOL_VERSION)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "this executor speaks protocol %d: run one release on both sides",
                       GB_PROTOCOL_VERSION);
    const char *name = gb_json_string(json_object_get(self->message, "op"));
    for (size_t i = 0; name && i < GB_COUNT(operations); i++)
        if (strcmp(operations[i].name, name) == 0)
            return operations[i].serve(self, err);
    return GB_FAIL(err, GB_EXECUTION_REJECTED, "the executor has no such operation");
}

static void finish(request *self)
{
    gb_server *server = self->server;
    gb_link_drain(&self->link, gb_now_ms() + CLIENT_TIMEOUT_MS);
    gb_link_release(&self->link);
    json_decref(self->message);
    free(self);
    GB_LOCKED(&server->mutex);
    if (--server->serving == 0)
        pthread_cond_signal(&server->idle);
}

static void *serve(void *argument)
{
    request *self = argument;
    gb_error err;
    if (!dispatch(self, &err))
        gb_wire_put_error(&self->link, &err);
    finish(self);
    return NULL;
}

static bool authenticate(const request *self, gb_error *err)
{
    struct ucred peer = {.uid = (uid_t)-1};
    getsockopt(self->link.fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    if (peer.uid == 0 || peer.uid == self->server->worker)
        return true;
    GB_LOG(GB_WARNING, "peer.refused", GB_NUMBER("uid", peer.uid));
    return GB_FAIL(err, GB_EXECUTION_REJECTED, "the executor serves only root and worker_user");
}

static bool has_room(gb_server *server)
{
    GB_LOCKED(&server->mutex);
    return ++server->serving <= SERVING_MAX;
}

void gb_server_take(gb_server *server, int connection)
{
    request *self = gb_alloc(sizeof *self);
    *self = (request){server, gb_link_over(connection, REQUEST_BYTES_MAX), NULL};
    self->link.exact = true;
    gb_error err = {GB_EXECUTION_UNAVAILABLE, "the executor has too many requests: try again"};
    pthread_t thread;
    if (has_room(server) && authenticate(self, &err) &&
        pthread_create(&thread, NULL, serve, self) == 0) {
        pthread_detach(thread);
        return;
    }
    gb_wire_put_error(&self->link, &err);
    finish(self);
}

void gb_server_await_idle(gb_server *server)
{
    GB_LOCKED(&server->mutex);
    while (server->serving)
        pthread_cond_wait(&server->idle, &server->mutex);
}
