// Tensors' dtypes, sizes and strides.
#include "pt2/quantity.h"
#include "pt2/reader.h"

#include <string.h>

enum { LAYOUT_STRIDED = 7 };

// All the memory that a process can address.
static const double MOST_ELEMENTS = 0x1p48;

// Whether all of them follow from the symbols.
static bool read_dims(Reader *reader, json_t *list, Dims *dims) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        Expr *size = size_read(reader, json_array_get(list, i));
        if (!size)
            return false;
        if (!(size->uses & USES_LATE_SYMBOL) &&
            (expr_example(size) < 0 || (double)expr_example(size) > MOST_ELEMENTS))
            reader_damaged(reader, "a tensor has a size or stride of %lld", (long long)expr_example(size));
        dims_push(dims, size);
    }
    return true;
}

static void check_sizes(Reader *reader, const Dims *sizes) {
    double elements = 1;
    for (int i = 0; i < sizes->rank; i++) {
        if (sizes->at[i]->uses & USES_LATE_SYMBOL)
            continue;
        elements *= (double)(expr_example(sizes->at[i]) ? expr_example(sizes->at[i]) : 1);
        if (sizes->at[i]->low < 0)
            size_require(reader, truth_at_most(like(sizes->at[i], 0), sizes->at[i]),
                         arena_format(reader->arena, "that no size is negative, as one at %s would be",
                                      reader->source ? reader->source : "an unknown line"));
    }
    if (elements > MOST_ELEMENTS)
        reader_damaged(reader, "a tensor has %g elements", elements);
}

const Layout *layout_read(Reader *reader, json_t *meta, const char **obstacle) {
    json_t *sizes = field_array(reader, meta, "sizes"), *strides = field_array(reader, meta, "strides");
    Layout *layout = NEW(reader->arena, Layout);
    layout->dtype = field_dtype(json_object_get(meta, "dtype"));
    layout->on_gpu = strcmp(field_string(reader, field_object(reader, meta, "device"), "type"), "cuda") == 0;
    if (layout->dtype == DTYPE_OPAQUE)
        *obstacle = "its dtype is complex, or another that Braze lacks";
    else if (field_integer(reader, meta, "layout") != LAYOUT_STRIDED)
        *obstacle = "it is sparse or nested";
    else if (json_array_size(sizes) > BRAZE_MAX_RANK)
        *obstacle = "it has more than 16 dimensions";
    else if (json_array_size(sizes) != json_array_size(strides))
        reader_damaged(reader, "a tensor's sizes and strides differ in number");
    else if (!read_dims(reader, sizes, &layout->sizes))
        *obstacle = "its sizes depend on inexact arithmetic";
    else
        *obstacle = NULL;
    if (*obstacle)
        return NULL;
    check_sizes(reader, &layout->sizes);
    // An example input with gaps has symbols of its own for them, and so have its views.
    if (!read_dims(reader, strides, &layout->strides)) {
        layout->strides = dims_contiguous_strides(&layout->sizes);
        reader->has_compacted_input = true;
    }
    layout->offset = size_read(reader, field_object(reader, meta, "storage_offset"));
    if (!layout->offset) {
        layout->offset = expr_index(reader->pool, 0);
        reader->has_compacted_input = true;
    }
    return layout;
}

const Layout *layout_compact(Reader *reader, const Layout *layout) {
    int order[BRAZE_MAX_RANK], placed[BRAZE_MAX_RANK], count = 0;
    int64_t strides[BRAZE_MAX_RANK];
    // A dimension that has one element or repeats it has no place in memory, and keeps its position.
    for (int i = 0; i < layout->sizes.rank; i++) {
        order[i] = i;
        strides[i] = expr_example(layout->strides.at[i]);
        if (strides[i] && !expr_is(layout->sizes.at[i], 1))
            placed[count++] = i;
    }
    for (int i = 1; i < count; i++)
        for (int j = i; j > 0 && strides[order[placed[j - 1]]] < strides[order[placed[j]]]; j--) {
            int inner = order[placed[j - 1]];
            order[placed[j - 1]] = order[placed[j]];
            order[placed[j]] = inner;
        }
    Layout *compact = arena_copy(reader->arena, layout, sizeof *layout);
    compact->strides = dims_strides_in_order(&layout->sizes, order);
    compact->offset = expr_index(reader->pool, 0);
    return compact;
}

const Layout *layout_scalar(Reader *reader, Dtype dtype) {
    Layout *layout = NEW(reader->arena, Layout);
    *layout = (Layout){.dtype = dtype, .offset = expr_index(reader->pool, 0)};
    return layout;
}

braze_type layout_type(Reader *reader, const Layout *layout) {
    int rank = layout->sizes.rank;
    braze_size *handles = NEW_ARRAY(reader->arena, braze_size, 2 * rank);
    for (int i = 0; i < rank; i++) {
        handles[i] = size_handle(reader, layout->sizes.at[i]);
        handles[rank + i] = size_handle(reader, layout->strides.at[i]);
    }
    return (braze_type){(braze_dtype)layout->dtype,          rank, handles, handles + rank,
                        size_handle(reader, layout->offset), -1};
}
