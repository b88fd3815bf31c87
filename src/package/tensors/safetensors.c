// Safetensors: a 64-bit length, a JSON object that places each tensor, and then the elements. A sharded
// checkpoint's index is JSON too, and names the file of each tensor.
#include "package/json.h"
#include "package/tensors/tensors.h"

#include "base/map.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define METADATA "__metadata__"

enum { LENGTH_BYTES = sizeof(uint64_t) };

static const char *const codes[BRAZE_OPAQUE] = {
    [BRAZE_BOOL] = "BOOL",
    [BRAZE_UINT8] = "U8",
    [BRAZE_INT8] = "I8",
    [BRAZE_UINT16] = "U16",
    [BRAZE_INT16] = "I16",
    [BRAZE_UINT32] = "U32",
    [BRAZE_INT32] = "I32",
    [BRAZE_UINT64] = "U64",
    [BRAZE_INT64] = "I64",
    [BRAZE_FLOAT8_E4M3FN] = "F8_E4M3",
    [BRAZE_FLOAT8_E5M2] = "F8_E5M2",
    [BRAZE_FLOAT16] = "F16",
    [BRAZE_BFLOAT16] = "BF16",
    [BRAZE_FLOAT32] = "F32",
    [BRAZE_FLOAT64] = "F64",
};

// ---- reading ----

// A file of a sharded checkpoint, and the tensors that the index places there.
typedef struct Shard {
    const char *file;
    LIST(const char *) names;
} Shard;

static json_t *parse(Reader *reader, const Content *content, const char *what, size_t start, size_t length) {
    if (length > MOST_HEADER_BYTES)
        reader_refuse(reader, content, "its %s is longer than the limit of %d bytes", what,
                      MOST_HEADER_BYTES);
    if (length > content->length - start)
        reader_refuse(reader, content, "the file is truncated within its %s", what);
    json_error_t error;
    json_t *json = json_parse(&reader->arena, content->bytes + start, length, &error);
    if (!json)
        reader_refuse(reader, content, "its %s is not valid JSON: %s", what, error.text);
    return json;
}

static braze_dtype find_dtype(const char *code) {
    int dtype = 0;
    while (dtype < COUNT_OF(codes) && strcmp(codes[dtype], code) != 0)
        dtype++;
    return (braze_dtype)dtype;
}

// `data` is what follows the header. Tensors may not overlap, so together they take no more than `room`.
static void read_tensor(Reader *reader, const Content *data, const char *name, json_t *entry, size_t *room) {
    const char *code = json_string_value(json_object_get(entry, "dtype"));
    const json_t *shape = json_object_get(entry, "shape"), *offsets = json_object_get(entry, "data_offsets");
    const json_t *first = json_array_get(offsets, 0), *second = json_array_get(offsets, 1);
    if (!code || !json_is_array(shape) || json_array_size(offsets) != 2 || !json_is_integer(first) ||
        !json_is_integer(second))
        reader_refuse(reader, data, "tensor '%s' needs a dtype, a shape and two data_offsets", name);
    json_int_t begin = json_integer_value(first), end = json_integer_value(second);
    braze_tensor tensor = {.dtype = find_dtype(code), .rank = (int32_t)json_array_size(shape)};
    if (tensor.dtype == BRAZE_OPAQUE)
        reader_refuse(reader, data, "tensor '%s' has the dtype %s, which is not supported", name, code);
    if (tensor.rank > BRAZE_MAX_RANK)
        reader_refuse(reader, data, "tensor '%s' has more than the %d dimensions that are supported", name,
                      BRAZE_MAX_RANK);
    for (int32_t axis = 0; axis < tensor.rank; axis++) {
        const json_t *size = json_array_get(shape, (size_t)axis);
        tensor.sizes[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    int64_t bytes = lay_out_densely(&tensor, false);
    if (bytes < 0 || begin < 0 || end < begin || end - begin != bytes)
        reader_refuse(reader, data, "the shape of tensor '%s' does not agree with its data_offsets", name);
    if ((size_t)end > data->length)
        reader_refuse(reader, data, "the file is truncated: tensor '%s' ends %zu bytes past its end", name,
                      (size_t)end - data->length);
    if (__builtin_sub_overflow(*room, (size_t)bytes, room))
        reader_refuse(reader, data, "its tensors overlap");
    if (reader->tensors.count == MOST_FILE_TENSORS)
        reader_refuse(reader, data, "it has more than the limit of %d tensors", MOST_FILE_TENSORS);
    tensor.data = data->bytes + begin;
    reader_add(reader, name, tensor, bytes);
}

// Without `shard`, reads every tensor.
static void read_shard(Reader *reader, const Content *content, const Shard *shard) {
    if (!is_safetensors(content))
        reader_refuse(reader, content, "it is not a safetensors file");
    uint64_t length;
    memcpy(&length, content->bytes, LENGTH_BYTES);
    json_t *header = parse(reader, content, "header", LENGTH_BYTES, length), *value;

    size_t start = LENGTH_BYTES + length, room = content->length - start;
    Content data = {content->path, content->bytes + start, room};
    const char *name;
    if (!shard) {
        json_object_foreach (header, name, value)
            if (strcmp(name, METADATA) != 0)
                read_tensor(reader, &data, name, value, &room);
        return;
    }
    FOR_EACH (wanted, shard->names) {
        value = json_object_get(header, *wanted);
        if (!value)
            reader_refuse(reader, content, "it lacks tensor '%s', which the index places there", *wanted);
        read_tensor(reader, &data, *wanted, value, &room);
    }
}

// JSON text has no zero byte, and a header's length, which is far below 2^56, ends in one.
bool is_safetensors(const Content *content) {
    return content->length > LENGTH_BYTES && content->bytes[LENGTH_BYTES - 1] == 0 &&
           content->bytes[LENGTH_BYTES] == '{';
}

void safetensors_read(Reader *reader, const Content *content) {
    read_shard(reader, content, NULL);
}

static bool stays_in_folder(const char *path) {
    return path[0] != '/' && strncmp(path, "../", 3) != 0 && !strstr(path, "/../");
}

void safetensors_read_index(Reader *reader, const Content *content) {
    Arena *arena = &reader->arena;
    json_t *index = parse(reader, content, "index", 0, content->length);
    json_t *places = json_object_get(index, "weight_map"), *place;
    if (!json_is_object(places))
        reader_refuse(reader, content, "it is JSON, but has no weight_map as a safetensors index does");

    LIST(Shard *) shards = {0};
    Map by_file = {0};
    const char *name;
    json_object_foreach (places, name, place) {
        const char *file = json_string_value(place);
        if (!file || !stays_in_folder(file))
            reader_refuse(reader, content, "the shard of tensor '%s' must be a file in the index's folder",
                          name);
        Shard **shard = (Shard **)map_intern(arena, &by_file, file, strlen(file));
        if (!*shard) {
            if (shards.count == MOST_SHARDS)
                reader_refuse(reader, content, "it names more than the limit of %d shards", MOST_SHARDS);
            *shard = NEW(arena, Shard);
            (*shard)->file = file;
            PUSH(arena, shards, *shard);
        }
        PUSH(arena, (*shard)->names, name);
    }

    const char *slash = strrchr(content->path, '/');
    int folder_length = slash ? (int)(slash + 1 - content->path) : 0;
    FOR_EACH (shard, shards) {
        Content bytes =
            reader_map(reader, arena_format(arena, "%.*s%s", folder_length, content->path, (*shard)->file));
        read_shard(reader, &bytes, *shard);
    }
}

// ---- writing ----

// Returns false if the name is not UTF-8. The caller asks whether memory ran out.
static bool describe(json_t *header, const char *name, const braze_tensor *tensor, int64_t begin,
                     int64_t end) {
    json_t *shape = json_array();
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        json_array_append_new(shape, json_integer(tensor->sizes[axis]));
    return !json_object_set_new(header, name,
                                json_pack("{s:s, s:o, s:[II]}", "dtype", codes[tensor->dtype], "shape", shape,
                                          "data_offsets", (json_int_t)begin, (json_int_t)end));
}

// The widest elements go first, which aligns every tensor although the format allows no gaps.
static braze_code place_tensors(json_t *header, const char *const *names, const braze_tensor *tensors,
                                int32_t count, const braze_tensor **order, braze_status *status) {
    int64_t offset = 0;
    for (int width = sizeof(int64_t); width; width /= 2)
        for (int32_t i = 0; i < count; i++) {
            int64_t bytes = bytes_to_write(names[i], &tensors[i], status);
            if (bytes < 0)
                return status->code;
            if (braze_dtype_bytes(tensors[i].dtype) != width)
                continue;
            if (strcmp(names[i], METADATA) == 0 || json_object_get(header, names[i]))
                return status_set(status, BRAZE_INVALID_ARGUMENT, "the tensor name '%s' is taken", names[i]);
            if (!describe(header, names[i], &tensors[i], offset, offset + bytes))
                return status_set(status, BRAZE_INVALID_ARGUMENT, "the name of tensor %d is not UTF-8", i);
            offset += bytes;
            *order++ = &tensors[i];
        }
    return BRAZE_OK;
}

static braze_code write_placed(const char *path, const json_t *header, const braze_tensor *const *order,
                               int32_t count, braze_status *status) {
    size_t text_bytes = json_dumpb(header, NULL, 0, JSON_COMPACT);
    uint64_t length = (text_bytes + LENGTH_BYTES - 1) / LENGTH_BYTES * LENGTH_BYTES;
    char *bytes = text_bytes ? malloc(LENGTH_BYTES + length) : NULL;
    if (!bytes)
        return status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory while writing %s", path);
    memcpy(bytes, &length, LENGTH_BYTES);
    memset(bytes + LENGTH_BYTES, ' ', length);
    braze_code code = json_dumpb(header, bytes + LENGTH_BYTES, length, JSON_COMPACT) == text_bytes
                          ? write_tensor_file(path, bytes, LENGTH_BYTES + length, order, count, status)
                          : status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory while writing %s", path);
    free(bytes);
    return code;
}

braze_code braze_safetensors_write(const char *path, const char *const *names, const braze_tensor *tensors,
                                   int32_t count, braze_status *status) {
    json_lacked_memory();
    json_t *header = json_object();
    const braze_tensor **order = calloc((size_t)count + 1, sizeof *order);
    braze_code code =
        header && order ? place_tensors(header, names, tensors, count, order, status) : BRAZE_OK;
    if (json_lacked_memory() || !header || !order)
        code = status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory while writing %s", path);
    if (code == BRAZE_OK)
        code = write_placed(path, header, order, count, status);
    free(order);
    json_decref(header);
    return code;
}
