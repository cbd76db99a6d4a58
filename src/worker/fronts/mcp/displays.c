#include "worker/fronts/mcp/displays.h"

#include "base/text.h"
#include "worker/calls/excerpt.h"
#include "worker/common/media.h"
#include "worker/common/schema.h"

#define TEXT_BYTES 6000 /* of all the displays together */
#define SHARE_MIN 400
#define NO_TEXT "<IPython." /* starts the text of an object that has only a richer form */

static void move_picture(json_t *display, const char *form, json_t *pictures)
{
    const json_t *encoded = json_object_get(display, form);
    GB_AUTO_BUFFER data = {0};
    if (json_is_string(encoded) &&
        !(gb_decode_base64(json_string_value(encoded), json_string_length(encoded), &data) &&
          gb_pictures_add(pictures, &data)))
        json_object_set_new(display, "text", json_string("[a picture that cannot be shown]"));
    json_object_del(display, form);
}

static void shorten(json_t *display, const char *form, size_t share)
{
    const json_t *text = json_object_get(display, form);
    const gb_output output = {.data = (char *)json_string_value(text),
                              .length = json_string_length(text)};
    if (output.length > share)
        json_object_set_new(display, form,
                            gb_excerpt(&output, share, "print the part that you need", false));
}

static void reduce(json_t *display, size_t share, json_t *pictures)
{
    static const char *const markups[] = {"html", "svg", "latex"};
    move_picture(display, "png", pictures);
    move_picture(display, "jpeg", pictures);
    json_object_del(display, "pdf");
    const char *text = gb_member_text(display, "text");
    bool said = (text && !gb_starts_with(text, NO_TEXT)) || gb_member_text(display, "markdown");
    for (size_t i = 0; i < GB_COUNT(markups); i++)
        if (said)
            json_object_del(display, markups[i]);
        else
            shorten(display, markups[i], share);
    shorten(display, "text", share);
    shorten(display, "markdown", share);
}

void gb_mcp_reduce_displays(json_t *value, json_t *pictures)
{
    const json_t *displays = json_object_get(value, "results");
    size_t count = json_array_size(displays);
    for (size_t i = 0; i < count; i++)
        reduce(json_array_get(displays, i), GB_MAX(TEXT_BYTES / count, SHARE_MIN), pictures);
}
