#include "ir/print.h"
#include "ir/flow.h"
#include "schedule/schedule.h"

const char *kernel_kind(const Kernel *kernel) {
    if (kernel_is_extern(kernel))
        return action_name(kernel->anchor->action);
    return kernel->anchor ? node_kind_name(kernel->anchor->kind) : "loop";
}

static void print_stage(Text *text, const Schedule *schedule, const Stage *stage) {
    const Node *node = stage->node;
    text_print(text, "    pass %d%s: %%%d[", stage->pass, stage->per_point ? "" : ", once a row", node->id);
    expr_print(text, stage->offset);
    text_print(text, "]");
    if (stage->stored)
        text_print(text, " in buffer %d", schedule->values[node->id].buffer->id);
    text_print(text, " %s= ", stage_combines(stage) ? op_info(node->loop.combine)->name : "");
    if (stage->body)
        expr_print(text, stage->body);
    else
        text_print(text, "tile");
    if (!expr_is(stage->guard, true)) {
        text_print(text, " if ");
        expr_print(text, stage->guard);
    }
    text_print(text, "\n");
}

static void print_kernel(Text *text, const Schedule *schedule, const Kernel *kernel) {
    text_print(text, "%s%s ", kernel->constant ? "prepare " : "", kernel_kind(kernel));
    Dims rows = dims_slice(&kernel->domain, 0, kernel->parallel);
    Dims sweep = dims_slice(&kernel->domain, kernel->parallel, kernel->domain.rank);
    dims_print(text, &rows);
    if (sweep.rank) {
        text_print(text, " sweeping ");
        dims_print(text, &sweep);
    }
    text_print(text, "\n");
    FOR_EACH (port, kernel->ports) {
        text_print(text, "    %s ",
                   port_direct_read(port) ? "operand"
                   : port->compact.read   ? "compact"
                                          : "prologue");
        expr_print(text, port->value);
        text_print(text, "\n");
    }
    FOR_EACH (stage, kernel->stages)
        print_stage(text, schedule, stage);
}

void schedule_print(Text *text, const Schedule *schedule) {
    static const char *const storages[] = {"scratch", "input", "prepared", "hosted", "late"};
    FOR_EACH (buffer, schedule->buffers) {
        const Node *node = (*buffer)->node;
        text_print(text, "buffer %d: %s %%%d %s", (*buffer)->id, storages[(*buffer)->storage], node->id,
                   dtype_name(node->dtype));
        dims_print(text, &node->sizes);
        text_print(text, " strides ");
        dims_print(text, &schedule->values[node->id].strides);
        text_print(text, "\n");
    }
    FOR_EACH (kernel, schedule->kernels)
        print_kernel(text, schedule, *kernel);
}
