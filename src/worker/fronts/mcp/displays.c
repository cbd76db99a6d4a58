#include "worker/fronts/mcp/displays.h"

#include "base/text.h"
#include "mcp/messages.h"
#include "worker/calls/excerpt.h"
#include "worker/common/media.h"
#include "worker/common/schema.h"

#define TEXT_BYTES 6000 /* of all the displays together */
#define USUAL_SHARE_MIN 400
#define SHARE_MIN 100          /* at which even an error of control characters fits */
#define WEIGHT_MAX (14 * 1024) /* of the displays and the error: half of a reply */
#define ERROR_WEIGHT_MAX (6 * 1024)
#define NO_TEXT "<IPython." /* starts the text of an object that has only a richer form */

static void move_picture(json_t *display, const char *form, json_t *pictures)
{
    const json_t *encoded = json_object_get(display, form);
    if (json_is_string(encoded) && !gb_pictures_add_encoded(pictures, encoded))
        json_object_set_new(display, "text", json_string("[a picture that cannot be shown]"));
    json_object_del(display, form);
}

static void choose_forms(json_t *display, json_t *pictures)
{
    static const char *const markups[] = {"html", "svg", "latex"};
    move_picture(display, "png", pictures);
    move_picture(display, "jpeg", pictures);
    json_object_del(display, "pdf");
    json_object_del(display, "json"); /* Its interpreter gives it as the text too. */
    const char *text = gb_member_text(display, "text");
    bool said = (text && !gb_starts_with(text, NO_TEXT)) || gb_member_text(display, "markdown");
    for (size_t i = 0; said && i < GB_COUNT(markups); i++)
        json_object_del(display, markups[i]);
}

/* A copy of an object, with at most `share` bytes of each of its texts. */
static json_t *shorten(json_t *object, size_t share, const char *note)
{
    json_t *copy = json_copy(object), *text;
    const char *name;
    json_object_foreach(object, name, text)
    {
        const gb_output output = {.data = (char *)json_string_value(text),
                                  .length = json_string_length(text)};
        if (output.length > share)
            json_object_set_new(copy, name, gb_excerpt(&output, share, note, false));
    }
    return copy;
}

static json_t *fit_error(json_t *error)
{
    for (size_t share = ERROR_WEIGHT_MAX / 2;; share -= share / 4) {
        json_auto_t *shorter = shorten(error, share, "not kept");
        if (gb_mcp_weight(shorter) <= ERROR_WEIGHT_MAX || share <= SHARE_MIN)
            return GB_TAKE(shorter);
    }
}

static json_t *fit_texts(const json_t *displays, size_t room)
{
    size_t count = json_array_size(displays);
    for (size_t share = GB_MAX(TEXT_BYTES / count, USUAL_SHARE_MIN);; share -= share / 4) {
        json_auto_t *shorter = json_array();
        for (size_t i = 0; i < count; i++)
            json_array_append_new(shorter, shorten(json_array_get(displays, i), share,
                                                   "print the part that you need"));
        if (gb_mcp_weight(shorter) <= room || share <= SHARE_MIN)
            return GB_TAKE(shorter);
    }
}

/* The last expression's value is what the code was run for, so it is the last to go. */
static void drop_excess(json_t *value, size_t room)
{
    json_t *displays = json_object_get(value, "results");
    while (gb_mcp_weight(displays) > room) {
        size_t last = json_array_size(displays) - 1;
        bool spared = last && gb_member_flag(json_array_get(displays, last), "is_main");
        json_array_remove(displays, last - spared);
        json_object_set_new(value, "results_truncated", json_true());
    }
}

void gb_mcp_reduce_displays(json_t *value, json_t *pictures)
{
    if (json_is_object(json_object_get(value, "error")))
        json_object_set_new(value, "error", fit_error(json_object_get(value, "error")));
    const json_t *displays = json_object_get(value, "results");
    if (!json_array_size(displays))
        return;
    for (size_t i = 0; i < json_array_size(displays); i++)
        choose_forms(json_array_get(displays, i), pictures);
    size_t room = WEIGHT_MAX - gb_mcp_weight(json_object_get(value, "error"));
    json_object_set_new(value, "results", fit_texts(displays, room));
    drop_excess(value, room);
}
