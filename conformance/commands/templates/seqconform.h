/* seqconform's protocol, version 1, in C99 on a little-endian POSIX system.
 *
 * Include it in one file, and call it from the thread that runs sc_serve. Nothing here needs editing.
 * Values and their arrays are freed after each call, but a model's arguments last as long as the model.
 */
#ifndef SEQCONFORM_H
#define SEQCONFORM_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

FILE *fdopen(int, const char *);  /* which -std=c99 hides */

#ifdef __GNUC__
#define SC_API static __attribute__((unused))
#define SC_PRINTF(n) __attribute__((format(printf, n, n + 1)))
#define SC_NORETURN __attribute__((noreturn))
#else
#define SC_API static
#define SC_PRINTF(n)
#define SC_NORETURN
#endif

/* ---- What an adapter uses ---- */

typedef struct sc_value sc_value;

/* The call. Positions count from 0, and a `name` is a printf format, as in "blocks.%d.norm1.w". */
SC_API const sc_value *sc_arg(int position);
SC_API sc_value *sc_result(int position);
SC_API void *sc_model(void);                        /* in a method: the model's pointer, */
SC_API const sc_value *sc_model_arg(int position);  /* and what the model was built from */
SC_API void *sc_alloc(size_t bytes);                /* zeros, freed with the call's arguments */
/* These two end the call by longjmp, so keep them out of C++ frames. */
SC_API void sc_decline(const char *why, ...) SC_PRINTF(1) SC_NORETURN;  /* a case that you do not take */
SC_API void sc_raise(const char *what, ...) SC_PRINTF(1) SC_NORETURN;   /* an error, such as bad input */

/* Reading. Asking for the wrong type, or for what is not there, raises. */
SC_API const float *sc_floats(const sc_value *array);
SC_API const int64_t *sc_ints(const sc_value *array);
SC_API const bool *sc_bools(const sc_value *array);
SC_API int64_t sc_size(const sc_value *array, int axis);
SC_API int sc_rank(const sc_value *array);
SC_API int64_t sc_int(const sc_value *plain);             /* of a boolean too */
SC_API double sc_number(const sc_value *plain);
SC_API const char *sc_text(const sc_value *plain);
SC_API int64_t sc_count(const sc_value *list_or_dict);
SC_API const sc_value *sc_at(const sc_value *list_or_dict, int64_t index);
SC_API const char *sc_name(const sc_value *item_of_dict);
SC_API const sc_value *sc_get(const sc_value *dict, const char *name, ...) SC_PRINTF(2);
SC_API bool sc_has(const sc_value *dict, const char *name, ...) SC_PRINTF(2);  /* there, and not null */
SC_API void *sc_object(const sc_value *opaque);

/* Results. Until you write them, floats are NaN, integers INT64_MIN and booleans false. */
#define SC_SHAPE(...) (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[]){__VA_ARGS__}
SC_API float *sc_new_floats(sc_value *result, int rank, const int64_t *shape);
SC_API int64_t *sc_new_ints(sc_value *result, int rank, const int64_t *shape);
SC_API bool *sc_new_bools(sc_value *result, int rank, const int64_t *shape);
SC_API float *sc_new_like(sc_value *result, const sc_value *floats);
SC_API sc_value *sc_entry(sc_value *dict, const char *name, ...) SC_PRINTF(2);  /* a place for an array */
SC_API void sc_print(sc_value *plain, const char *json, ...) SC_PRINTF(2);      /* appends to its JSON */
/* `release`, unless NULL, gets the pointer once the grader is done with it: do not free it sooner. In a
 * method, a pointer that was given before is the same object, which announces an update in place. */
SC_API void sc_set_object(sc_value *opaque, void *pointer, void (*release)(void *));

/* A backward function runs after its operation, with the same sc_arg. Another call may come between. */
SC_API const float *sc_cotangent(int position);     /* of that result */
SC_API float *sc_gradient(const sc_value *array);   /* to fill, for an argument or a weight; NaN at first */

typedef struct {
    const char *name, *of;  /* an operation; or a method, `of` an operation */
    void (*run)(void), (*backward)(void);
} sc_function;

#define SC_JSON(...) #__VA_ARGS__
typedef struct {
    const char *supports, *readings;  /* JSON */
    bool loads_weights, cuda;
    const char *unsupported;  /* JSON */
} sc_options;

SC_API int sc_serve(const sc_function *functions, size_t count, sc_options options);
static char sc_dtype[32], sc_device[32];  /* the run's, such as "bfloat16" and "cuda:1" */

/* ---- Memory and errors ---- */

typedef enum { SC_NULL, SC_NUMBER, SC_TEXT, SC_LIST, SC_DICT, SC_FLOATS, SC_INTS, SC_BOOLS, SC_PLAIN } sc_type;
static const char *const sc_type_names[] = {
    "null", "a number", "a string", "a list", "a dict", "float32", "int64", "bool", "JSON"};
static const size_t sc_widths[] = {[SC_FLOATS] = 4, [SC_INTS] = 8, [SC_BOOLS] = 1};

typedef struct { char *text; size_t length, room; } sc_string;
struct sc_value {
    sc_type type;
    const char *key;                /* in its dict */
    sc_value *first, *last, *next;  /* its items, and its next sibling */
    sc_string string;
    double number;
    int64_t integer, count, *shape;  /* `count` items, or axes */
    size_t bytes;
    void *data;
    const void *sent;  /* an input's bytes as they arrived */
    sc_value *gradient;
};
typedef struct sc_block { struct sc_block *next; void *memory; } sc_block;
typedef struct sc_handle {
    struct sc_handle *next;
    int64_t number;
    void *pointer, (*release)(void *);
    const char *operation;  /* these three are a model's */
    const sc_value *arguments;
    sc_block *blocks;
} sc_handle;

enum { SC_BUFFERS = 32 };
static struct {
    jmp_buf escape;
    sc_block *blocks;
    sc_handle *handles, *owner, *built;
    int64_t handles_made;
    char *data;  /* the request's */
    const sc_function *function;
    const sc_value *request, *arguments;
    sc_value *results;
    sc_string reply;
    sc_block *arrays, **arrays_end;  /* the values whose data follows the reply */
    size_t data_bytes;
    /* Arguments of an unchanged size keep their address, which shows up a cache keyed on it. */
    struct { void *memory; size_t bytes; } buffers[SC_BUFFERS];
} sc_now;

static SC_NORETURN void sc_die(const char *why) {
    fprintf(stderr, "seqconform.h: %s\n", why);
    exit(1);
}
static void *sc_zeros(size_t bytes) {
    void *memory = calloc(bytes ? bytes : 1, 1);
    if (!memory) sc_die("out of memory");
    return memory;
}
/* Each array is an allocation of its own, so that a sanitizer sees an overrun. */
SC_API void *sc_alloc(size_t bytes) {
    sc_block *block = sc_zeros(sizeof *block);
    *block = (sc_block){sc_now.blocks, sc_zeros(bytes)};
    sc_now.blocks = block;
    return block->memory;
}
static void sc_free(sc_block *block) {
    for (sc_block *next; block; block = next) next = block->next, free(block->memory), free(block);
}
static void sc_vformat(sc_string *string, const char *format, va_list values) {
    va_list again;
    va_copy(again, values);
    size_t length = string->length + (size_t)vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (length >= string->room) {
        char *text = sc_alloc(string->room = 2 * length + 1);
        string->text = string->length ? memcpy(text, string->text, string->length) : text;
    }
    vsnprintf(string->text + string->length, string->room - string->length, format, values);
    string->length = length;
}
#define SC_FORMAT(string, format) \
    do { va_list values; va_start(values, format); sc_vformat(string, format, values); va_end(values); } while (0)

static SC_PRINTF(1) void sc_put(const char *format, ...) { SC_FORMAT(&sc_now.reply, format); }
static void sc_put_text(const char *text) {
    sc_put("\"");
    for (; *text; text++) sc_put((unsigned char)*text < 32 || strchr("\"\\", *text) ? "\\u%04x" : "%c", *text);
    sc_put("\"");
}
static void sc_close(const char *bracket) {  /* in place of the last item's comma */
    sc_now.reply.length -= sc_now.reply.text[sc_now.reply.length - 1] == ',';
    sc_put("%s", bracket);
}
static void sc_begin_reply(void) {
    sc_now.reply = (sc_string){0}, sc_now.data_bytes = 0;
    sc_now.arrays = NULL, sc_now.arrays_end = &sc_now.arrays;
}
static SC_NORETURN void sc_leave(const char *field, const char *text) {
    sc_begin_reply();
    sc_put("{\"%s\":", field), sc_put_text(text), sc_put("}");
    longjmp(sc_now.escape, 1);
}
SC_API void sc_decline(const char *why, ...) { sc_string s = {0}; SC_FORMAT(&s, why); sc_leave("declined", s.text); }
SC_API void sc_raise(const char *what, ...) { sc_string s = {0}; SC_FORMAT(&s, what); sc_leave("raised", s.text); }

/* ---- Values ---- */

static const sc_value *sc_as(const sc_value *value, sc_type type) {
    if (value->type != type)
        sc_raise("%s is %s, not %s", value->key ? value->key : "a value",
                 sc_type_names[value->type], sc_type_names[type]);
    return value;
}
static sc_value *sc_find(const sc_value *dict, const char *key) {
    sc_value *item = sc_as(dict, SC_DICT)->first;
    while (item && strcmp(item->key, key)) item = item->next;
    return item;
}
static sc_value *sc_add(sc_value *parent, const char *key) {
    sc_value *item = sc_alloc(sizeof *item);
    *(parent->count++ ? &parent->last->next : &parent->first) = item;
    item->key = key;
    return parent->last = item;
}
SC_API const float *sc_floats(const sc_value *array) { return sc_as(array, SC_FLOATS)->data; }
SC_API const int64_t *sc_ints(const sc_value *array) { return sc_as(array, SC_INTS)->data; }
SC_API const bool *sc_bools(const sc_value *array) { return sc_as(array, SC_BOOLS)->data; }
SC_API int64_t sc_int(const sc_value *plain) {
    if (sc_number(plain) < 9e18 && plain->number != (double)plain->integer) sc_raise("%g is no integer", plain->number);
    return plain->integer;
}
SC_API double sc_number(const sc_value *plain) { return sc_as(plain, SC_NUMBER)->number; }
SC_API const char *sc_text(const sc_value *plain) { return sc_as(plain, SC_TEXT)->string.text; }
SC_API const char *sc_name(const sc_value *item) { return item->key; }
SC_API int64_t sc_count(const sc_value *list) { return (list->type == SC_DICT ? list : sc_as(list, SC_LIST))->count; }
SC_API int sc_rank(const sc_value *array) { return (int)(array->shape ? array : sc_as(array, SC_FLOATS))->count; }
SC_API int64_t sc_size(const sc_value *array, int axis) {
    if (axis < 0 || axis >= sc_rank(array)) sc_raise("there is no axis %d", axis);
    return array->shape[axis];
}
SC_API const sc_value *sc_at(const sc_value *list, int64_t index) {
    const sc_value *item = list->first;
    if (index < 0 || index >= sc_count(list)) sc_raise("there is no item %lld", (long long)index);
    while (index--) item = item->next;
    return item;
}
/* On the stack, so that a look-up in an inner loop uses up no memory. */
#define SC_KEY(key, name) \
    char key[1024]; va_list values; va_start(values, name); vsnprintf(key, sizeof key, name, values); va_end(values)
SC_API const sc_value *sc_get(const sc_value *dict, const char *name, ...) {
    SC_KEY(key, name);
    const sc_value *item = sc_find(dict, key);
    if (!item) sc_raise("there is no \"%s\"", key);
    return item;
}
SC_API bool sc_has(const sc_value *dict, const char *name, ...) {
    SC_KEY(key, name);
    const sc_value *item = sc_find(dict, key);
    return item && item->type != SC_NULL;
}
static void sc_shape(sc_value *array, sc_type type, int64_t rank, const int64_t *shape) {
    int64_t *sizes = sc_alloc((size_t)rank * sizeof *sizes);
    *array = (sc_value){.type = type, .key = array->key, .next = array->next, .count = rank, .shape = sizes};
    array->bytes = sc_widths[type];
    for (int64_t axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0) sc_raise("a result has the size %lld", (long long)shape[axis]);
        array->bytes *= (size_t)(sizes[axis] = shape[axis]);
    }
}
static void *sc_new(sc_value *array, sc_type type, int64_t rank, const int64_t *shape) {
    sc_shape(array, type, rank, shape);
    void *data = array->data = sc_alloc(array->bytes);
    if (type == SC_FLOATS) memset(data, 0xff, array->bytes);  /* NaN, even under -ffast-math */
    for (size_t i = 0; type == SC_INTS && i < array->bytes / 8; i++) ((int64_t *)data)[i] = INT64_MIN;
    return data;
}
SC_API float *sc_new_floats(sc_value *to, int rank, const int64_t *shape) { return sc_new(to, SC_FLOATS, rank, shape); }
SC_API int64_t *sc_new_ints(sc_value *to, int rank, const int64_t *shape) { return sc_new(to, SC_INTS, rank, shape); }
SC_API bool *sc_new_bools(sc_value *to, int rank, const int64_t *shape) { return sc_new(to, SC_BOOLS, rank, shape); }
SC_API float *sc_new_like(sc_value *to, const sc_value *like) { return sc_new_floats(to, sc_rank(like), like->shape); }
SC_API sc_value *sc_entry(sc_value *dict, const char *name, ...) {
    sc_string key = {0};
    SC_FORMAT(&key, name);
    sc_as(dict, SC_DICT);
    return sc_add(dict, key.text);
}
SC_API void sc_print(sc_value *plain, const char *json, ...) {
    plain->type = SC_PLAIN;
    SC_FORMAT(&plain->string, json);
}
SC_API const sc_value *sc_arg(int position) { return sc_at(sc_now.arguments, position); }
SC_API sc_value *sc_result(int position) { return (sc_value *)sc_at(sc_now.results, position); }
SC_API const float *sc_cotangent(int position) {
    const sc_value *given = sc_at(sc_get(sc_now.request, "cotangents"), position);
    return given->type == SC_NULL ? sc_alloc(sc_result(position)->bytes) : sc_floats(given);
}
SC_API float *sc_gradient(const sc_value *array) {
    if (!sc_as(array, SC_FLOATS)->gradient)
        sc_new_like(((sc_value *)array)->gradient = sc_alloc(sizeof *array), array);
    return array->gradient->data;
}

/* ---- Objects ---- */

static sc_handle *sc_handle_of(const sc_value *opaque) {
    const int64_t number = sc_int(sc_get(opaque, "$handle"));
    for (sc_handle *each = sc_now.handles; each; each = each->next)
        if (each->number == number) return each;
    sc_raise("there is no object %lld", (long long)number);
}
static sc_handle *sc_owner(void) {
    if (!sc_now.owner) sc_raise("only a method has a model");
    return sc_now.owner;
}
SC_API void *sc_object(const sc_value *opaque) { return sc_handle_of(opaque)->pointer; }
SC_API void *sc_model(void) { return sc_owner()->pointer; }
SC_API const sc_value *sc_model_arg(int position) { return sc_at(sc_owner()->arguments, position); }
SC_API void sc_set_object(sc_value *opaque, void *pointer, void (*release)(void *)) {
    sc_handle *handle = pointer && sc_now.owner ? sc_now.handles : NULL;
    while (handle && handle->pointer != pointer) handle = handle->next;
    if (!handle) {
        handle = sc_zeros(sizeof *handle);
        *handle = (sc_handle){.next = sc_now.handles, .number = sc_now.handles_made++, .pointer = pointer};
        handle->release = release, sc_now.handles = handle;
    }
    if (!sc_now.owner && !sc_now.built)
        sc_now.built = handle, handle->operation = sc_now.function->name, handle->arguments = sc_now.arguments;
    opaque->string.length = 0;
    sc_print(opaque, "{\"$handle\":%lld}", (long long)handle->number);
}
static void sc_keep(const sc_value *kept) {  /* newest first, so that states go before their model */
    for (sc_handle **link = &sc_now.handles, *handle; (handle = *link);) {
        const sc_value *each = kept;
        while (each && sc_int(sc_find(each, "$handle")) != handle->number) each = each->next;
        if (each) { link = &handle->next; continue; }
        *link = handle->next;
        if (handle->release) handle->release(handle->pointer);
        sc_free(handle->blocks), free(handle);
    }
}

/* ---- JSON. The reader trusts the grader's syntax. ---- */

static char *sc_parse_text(char **at) {  /* unescapes in place */
    char *start = ++*at, *to = start;
    for (; **at != '"'; ++*at) {
        if (!**at) sc_die("a request's JSON is cut short");
        if (**at != '\\') { *to++ = **at; continue; }
        const char *letters = "bfnrt", *letter = strchr(letters, *++*at);
        if (**at != 'u') { *to++ = letter ? "\b\f\n\r\t"[letter - letters] : **at; continue; }
        unsigned code = 0, low = 0;
        sscanf(*at, "u%4x\\u%4x", &code, &low), *at += 4;
        if (code >> 10 == 0x36 && low >> 10 == 0x37) code = 0x10000 + (code % 1024 << 10) + low % 1024, *at += 6;
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);  /* UTF-8 bytes after the first */
        *to++ = (char)(more ? 0xff80 >> more | code >> 6 * more : code);
        while (more--) *to++ = (char)(0x80 | (code >> 6 * more & 63));
    }
    *to = 0, ++*at;
    return start;
}
static char sc_peek(char **at) { return *(*at += strspn(*at, " \t\r\n,:")); }
static void sc_parse(char **at, sc_value *value) {
    const char first = sc_peek(at);
    if (first == '"') {
        value->type = SC_TEXT, value->string.text = sc_parse_text(at);
    } else if (first == '[' || first == '{') {
        value->type = first == '[' ? SC_LIST : SC_DICT;
        for (++*at; sc_peek(at) != (first == '[' ? ']' : '}');)
            sc_parse(at, sc_add(value, first == '{' ? sc_parse_text(at) : NULL));
        ++*at;
    } else {
        const size_t length = strcspn(*at, " \t\r\n,]}");
        if (!length) sc_die("a request's JSON is cut short");
        value->type = first == 'n' ? SC_NULL : SC_NUMBER;
        value->integer = first == 't' ? 1 : (int64_t)strtoull(*at, NULL, 10);
        value->number = first == 't' ? 1 : strtod(*at, NULL);
        *at += length;
    }
}
/* Turn each {"$array": ...} into a copy of its data. `position` is an argument's, or else -1. */
static void sc_unpack(sc_value *value, int position) {
    if (value->type != SC_DICT || !sc_find(value, "$array")) {
        const bool arguments = value == sc_now.arguments;
        int index = 0;
        for (sc_value *item = value->first; item; item = item->next) sc_unpack(item, arguments ? index++ : -1);
        return;
    }
    const char *sent = sc_now.data + sc_int(sc_find(value, "$array")), *dtype = sc_text(sc_find(value, "dtype"));
    const sc_value *axes = sc_find(value, "shape");
    int64_t *shape = sc_alloc((size_t)axes->count * sizeof *shape);
    for (int64_t axis = 0; axis < axes->count; axis++) shape[axis] = sc_int(sc_at(axes, axis));
    sc_shape(value, *dtype == 'f' ? SC_FLOATS : *dtype == 'i' ? SC_INTS : SC_BOOLS, axes->count, shape);
    const bool buffered = position >= 0 && position < SC_BUFFERS;
    if (buffered && (!value->bytes || sc_now.buffers[position].bytes != value->bytes)) {
        free(sc_now.buffers[position].memory);
        sc_now.buffers[position].memory = sc_zeros(sc_now.buffers[position].bytes = value->bytes);
    }
    value->data = buffered ? sc_now.buffers[position].memory : sc_alloc(value->bytes);
    memcpy(value->data, value->sent = sent, value->bytes);
}
static void sc_put_value(const sc_value *value, bool gradients) {  /* or the gradients of its arrays */
    const bool config = value->first && !value->first->shape;  /* a dict, but not of arrays */
    if (value->type == SC_DICT && !(gradients && config)) {
        sc_put("{");
        for (const sc_value *item = value->first; item; item = item->next)
            sc_put_text(item->key), sc_put(":"), sc_put_value(item, gradients), sc_put(",");
        sc_close("}");
    } else if (gradients) {
        value->gradient ? sc_put_value(value->gradient, false) : sc_put("null");
    } else if (value->type == SC_PLAIN) {
        sc_put("%s", value->string.text);
    } else {
        if (!value->shape) sc_raise("the result %s was not set", value->key);
        sc_put("{\"$array\":%zu,\"dtype\":\"%s\",\"shape\":[", sc_now.data_bytes, sc_type_names[value->type]);
        for (int64_t axis = 0; axis < value->count; axis++) sc_put("%lld,", (long long)value->shape[axis]);
        sc_close("]}");
        sc_block *array = *sc_now.arrays_end = sc_alloc(sizeof *array);
        array->memory = (void *)value, sc_now.arrays_end = &array->next, sc_now.data_bytes += value->bytes;
    }
}
static void sc_put_list(const char *field, const sc_value *list, bool gradients) {
    sc_put("\"%s\":[", field);
    for (const sc_value *item = list->first; item; item = item->next) sc_put_value(item, gradients), sc_put(",");
    sc_close("],");
}

/* ---- Requests ---- */

static bool sc_changed(const sc_value *value) {
    for (const sc_value *item = value->first; item; item = item->next)
        if (sc_changed(item)) return true;
    return value->sent && memcmp(value->data, value->sent, value->bytes);
}
static bool sc_same(const char *a, const char *b) { return a && b ? !strcmp(a, b) : a == b; }
static sc_value *sc_run(const sc_value *arguments) {
    sc_now.arguments = arguments;
    sc_now.results = sc_alloc(sizeof(sc_value)), sc_now.results->type = SC_LIST;
    for (const sc_value *output = sc_get(sc_now.request, "outputs")->first; output; output = output->next) {
        sc_value *result = sc_add(sc_now.results, sc_text(sc_at(output, 0)));
        if (sc_same(sc_text(sc_at(output, 1)), "arrays")) result->type = SC_DICT;
    }
    sc_now.function->run();
    return sc_now.results;
}
static void sc_call(const sc_function *functions, size_t count, bool gradients) {
    const sc_value *request = sc_now.request, *arguments = sc_now.arguments = sc_get(request, "arguments");
    const char *name = sc_text(sc_get(request, "name"));
    sc_unpack((sc_value *)request, -1);
    sc_now.owner = sc_has(request, "owner") ? sc_handle_of(sc_get(request, "owner")) : NULL;
    sc_now.function = NULL;
    for (const sc_function *each = functions; each < functions + count; each++)
        if (sc_same(each->name, name) && sc_same(each->of, sc_now.owner ? sc_now.owner->operation : NULL))
            sc_now.function = each;
    if (!sc_now.function) sc_raise("there is no function for %s", name);
    if (gradients && (sc_now.owner || !sc_now.function->backward)) sc_decline("%s has no backward function", name);
    sc_value *results = sc_run(arguments);
    if (gradients) {
        if (sc_has(request, "meanwhile") && sc_get(request, "meanwhile")->count) sc_run(sc_get(request, "meanwhile"));
        sc_now.arguments = arguments, sc_now.results = results;
        sc_now.function->backward();
        sc_put_list("gradients", arguments, true);
    } else {
        sc_put("\"changed\":[");
        for (int position = 0; position < arguments->count; position++)
            if (sc_changed(sc_arg(position))) sc_put("%d,", position);
        sc_close("],\"methods\":[");
        for (const sc_function *each = functions; each < functions + count; each++)
            if (!sc_now.owner && sc_same(each->of, name)) sc_put_text(each->name), sc_put(",");
        sc_close("],");
    }
    sc_put_list("results", results, false);
}
static void sc_load(const sc_function *functions, size_t count, sc_options options) {
    snprintf(sc_dtype, sizeof sc_dtype, "%s", sc_text(sc_get(sc_now.request, "dtype")));
    snprintf(sc_device, sizeof sc_device, "%s", sc_text(sc_get(sc_now.request, "device")));
    if (!options.cuda && !sc_same(sc_device, "cpu"))
        sc_decline("it runs on the cpu; set .cuda if it uses %s", sc_device);
    bool gradients = false;
    sc_put("\"framework\":\"C\",\"operations\":[");
    for (const sc_function *each = functions; each < functions + count; each++) {
        if (!each->of) sc_put_text(each->name), sc_put(",");
        if (!each->of && each->backward) gradients = true;
    }
    sc_close("],");
    sc_put("\"features\":[%s],", gradients ? "\"gradients\"" : "");
    sc_put("\"backward\":[");
    for (const sc_function *each = functions; each < functions + count; each++)
        if (!each->of && each->backward) sc_put_text(each->name), sc_put(",");
    sc_close("],");
    sc_put("\"unsupported\":%s,", options.unsupported ? options.unsupported : "{}");
    sc_put("\"loads_weights\":%s,", options.loads_weights ? "true" : "false");
    sc_put("\"supports\":%s,", options.supports ? options.supports : "{}");
    sc_put("\"readings\":%s", options.readings ? options.readings : "{}");
}
static void sc_answer(const sc_function *functions, size_t count, sc_options options) {
    sc_begin_reply();
    if (setjmp(sc_now.escape)) return;
    const char *action = sc_text(sc_get(sc_now.request, "action"));
    sc_put("{");
    if (sc_same(action, "load")) sc_load(functions, count, options);
    else if (sc_same(action, "keep")) sc_keep(sc_get(sc_now.request, "handles")->first);
    else if (sc_same(action, "call") || sc_same(action, "gradients")) sc_call(functions, count, *action == 'g');
    else sc_decline("there is no action %s", action);
    sc_close("}");
}
SC_API int sc_serve(const sc_function *functions, size_t count, sc_options options) {
    if (isatty(0)) sc_die("this program talks to the grader: seqconform grade --command PROGRAM");
    /* The protocol moves to private descriptors, so whatever the adapter prints goes to stderr. */
    FILE *in = fdopen(dup(0), "rb"), *out = fdopen(dup(1), "wb");
    if (!in || !out || !freopen("/dev/null", "r", stdin) || dup2(2, 1) < 0) sc_die("cannot move stdin and stdout");
    setvbuf(stdout, NULL, _IONBF, 0);
    for (char header[80]; fgets(header, sizeof header, in);) {
        size_t json_bytes, data_bytes;
        if (sscanf(header, "seqconform 1 %zu %zu", &json_bytes, &data_bytes) != 2)
            sc_die("this is not version 1 of the protocol");
        char *json = sc_alloc(json_bytes + 1);
        sc_now.data = sc_zeros(data_bytes);
        if (fread(json, 1, json_bytes, in) != json_bytes || fread(sc_now.data, 1, data_bytes, in) != data_bytes)
            sc_die("a request is cut short");
        sc_value *request = sc_alloc(sizeof *request);
        sc_parse(&json, request);
        sc_now.request = request, sc_now.built = NULL;
        sc_answer(functions, count, options);

        fprintf(out, "seqconform 1 %zu %zu\n%s", sc_now.reply.length, sc_now.data_bytes, sc_now.reply.text);
        for (sc_block *array = sc_now.arrays; array; array = array->next)
            fwrite(((sc_value *)array->memory)->data, 1, ((sc_value *)array->memory)->bytes, out);
        if (fflush(out)) sc_die("cannot send a reply");
        if (sc_now.built) sc_now.built->blocks = sc_now.blocks;
        else sc_free(sc_now.blocks);
        sc_now.blocks = NULL, free(sc_now.data);
    }
    sc_keep(NULL);
    for (int position = 0; position < SC_BUFFERS; position++) free(sc_now.buffers[position].memory);
    return fclose(in) | fclose(out);
}

#endif
