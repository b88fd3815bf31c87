#include "codegen/cpu/cpu.h"
#include "codegen/cuda/cuda.h"
#include "codegen/cuda/sources.h"
#include "ir/gradients.h"

#include <inttypes.h>
#include <string.h>

// The vector headers of cpu/ and cuda/, which the build embeds.
extern const char cpu_prelude[], cuda_prelude[], cpu_special[], cuda_special[];

enum { MANY_FUNCTIONS = 16 };

typedef struct Function {
    Text text;
    int source, number;
    const Kernel *kernel;
    // What the compiler gets: `text`, or a call of a function that it shares with those beside it.
    Text compiled;
    bool needs_previous;
    ShiftList shifts;
} Function;

typedef LIST(Function *) FunctionList;

// Empty for a step that needs no code.
static Text emit_kernel(Emitter emitter, const Kernel *kernel, KernelCode *code) {
    emitter.kernel = kernel;
    emitter.code = code;
    emitter.text = text_create(emitter.arena);
    if (kernel_is_extern(kernel)) {
        code->kind = STEP_EXTERN;
        return emitter.text;
    }
    code->arguments = kernel_arguments(emitter.schedule, kernel);
    if (kernel->parts.count)
        emit_gang(&emitter);
    else if (on_gpu(&emitter))
        (kernel->anchor ? emit_gpu_routine : emit_gpu_loop_kernel)(&emitter);
    else if (kernel->anchor && node_is_training_attention(kernel->anchor))
        emit_training_attention(&emitter);
    else
        (kernel->anchor ? emit_routine_kernel : emit_loop_kernel)(&emitter);
    return emitter.text;
}

static Function *function_create(const Text *text, int number) {
    Function *function = NEW(text->arena, Function);
    *function = (Function){.text = text_create(text->arena), .number = number};
    const char *rest = text->data;
    for (const char *mark = strstr(rest, KERNEL_NAME); mark; mark = strstr(rest, KERNEL_NAME)) {
        text_print(&function->text, "%.*skernel_%d", (int)(mark - rest), rest, number);
        rest = mark + strlen(KERNEL_NAME);
    }
    text_print(&function->text, "%s", rest);
    function->compiled = function->text;
    return function;
}

static void call_shared_loop(const FunctionList *group, const Text *loop) {
    int leader = group->items[0]->number;
    FOR_EACH (at, *group) {
        Function *function = *at;
        function->needs_previous = at != group->items;
        Text *text = &function->compiled;
        *text = function->needs_previous ? text_create(loop->arena) : function_create(loop, leader)->text;
        text_print(text, "void kernel_%d(const braze_call *call) {\n    static const int64_t shifts[] = {",
                   function->number);
        FOR_EACH (shift, function->shifts)
            text_print(text, "%" PRId64 ", ", *shift);
        text_print(text, "};\n    kernel_%d_shifted(call, shifts);\n}\n\n", leader);
    }
}

// The pieces of a concatenation and the steps of an unrolled loop differ only in where they read and write.
// Many such loops are compiled once, and each passes in its own offsets.
static FunctionList share_shifted_loops(Emitter emitter, const FunctionList *functions) {
    enum { FEWEST_SHARERS = 8 };
    Arena *arena = emitter.arena;
    typedef struct {
        Text loop;
        FunctionList members;
    } Group;
    LIST(Group *) groups = {0};
    Map by_text = {0};
    FunctionList ordered = {0};
    FOR_EACH (at, *functions) {
        Function *function = *at;
        emitter.shifts = &function->shifts;
        bool is_loop = !function->kernel->anchor && !function->kernel->parts.count;
        Text loop = is_loop ? emit_kernel(emitter, function->kernel, &(KernelCode){0}) : (Text){0};
        if (!function->shifts.count) {
            PUSH(arena, ordered, function);
            continue;
        }
        void **known = map_intern(arena, &by_text, loop.data, loop.length);
        if (!*known) {
            *known = arena_copy(arena, &(Group){.loop = loop}, sizeof(Group));
            PUSH(arena, groups, *known);
        }
        PUSH(arena, ((Group *)*known)->members, function);
    }
    FOR_EACH (group, groups) {
        if ((*group)->members.count >= FEWEST_SHARERS)
            call_shared_loop(&(*group)->members, &(*group)->loop);
        FOR_EACH (function, (*group)->members)
            PUSH(arena, ordered, *function);
    }
    return ordered;
}

// Few graphs call a special function, so only they wait for the compiler to read them.
static void add_special_functions(Code *code, const char *definitions) {
    if (!code->functions.length || !strstr(code->functions.data, "special_"))
        return;
    text_print(&code->prelude, "%s\n", definitions);
    for (Op op = 0; op_is_scalar(op); op++) {
        const OpInfo *info = op_info(op);
        if (op_is_special(op))
            text_print(&code->prelude, "SPECIAL_OF_%d(%s, %s)\n", info->arity, info->name,
                       op_accepts(op, DTYPE_F64) ? "f64" : "i64");
    }
}

// An even number of sources of about equal size keeps the processors busy to the end.
static void share_out_cpu_sources(Code *code, const FunctionList *functions, int lanes) {
    // Less is not worth starting a second compiler for, and more should be spread over further ones.
    enum { SMALL_SOURCE = 6 << 10, LARGE_PAIR = 48 << 10 };
    Arena *arena = code->functions.arena;
    text_print(&code->prelude, "#define LANES %d\n%s\n", lanes, cpu_prelude);
    add_special_functions(code, cpu_special);
    size_t total = code->functions.length;
    size_t count = total < SMALL_SOURCE ? 1 : (total / LARGE_PAIR + 1) * 2;
    size_t so_far = 0;
    FOR_EACH (at, *functions) {
        Function *function = *at;
        if (!function->needs_previous && so_far * count >= total * (size_t)code->sources.count) {
            PUSH(arena, code->sources, text_create(arena));
            text_print(&code->sources.items[code->sources.count - 1], "%s", code->prelude.data);
        }
        function->source = code->sources.count - 1;
        text_print(&code->sources.items[function->source], "%s", function->compiled.data);
        so_far += function->compiled.length;
    }
}

static void share_out_gpu_sources(Code *code, const FunctionList *functions) {
    text_print(&code->prelude, "%s\n", cuda_prelude);
    add_special_functions(code, cuda_special);
    Text *kernels = NEW_ARRAY(code->functions.arena, Text, functions->count);
    for (int i = 0; i < functions->count; i++)
        kernels[i] = functions->items[i]->text;
    const int *source_of = share_out_gpu_kernels(code, kernels, functions->count);
    for (int i = 0; i < functions->count; i++)
        functions->items[i]->source = source_of[i];
}

Code generate_code(const Schedule *schedule, const Target *target, bool deterministic, bool tunable) {
    Arena *arena = schedule->graph->arena;
    int count = schedule->kernels.count;
    const Emitter emitter = {.arena = arena,
                             .schedule = schedule,
                             .target = target,
                             .deterministic = deterministic,
                             .tunable = tunable && !deterministic,
                             .lanes = target->vector_bytes / 4};
    Code code = {.prelude = text_create(arena),
                 .functions = text_create(arena),
                 .kernels = NEW_ARRAY(arena, KernelCode, count)};
    FunctionList functions = {0};
    Map by_text = {0}, function_of = {0};
    for (int i = 0; i < count; i++)
        for (KernelCode *each = &code.kernels[i]; each; each = each->alternative) {
            Text text = emit_kernel(emitter, schedule->kernels.items[i], each);
            each->hash = hash_bytes(text.data, text.length);
            void **known = text.length ? map_intern(arena, &by_text, text.data, text.length) : NULL;
            if (known && !*known) {
                Function *function = *known = function_create(&text, functions.count);
                function->kernel = schedule->kernels.items[i];
                PUSH(arena, functions, function);
            }
            if (known)
                map_put(arena, &function_of, each, *known);
        }
    code.function_count = functions.count;
    if (!on_gpu(&emitter) && functions.count >= MANY_FUNCTIONS)
        functions = share_shifted_loops(emitter, &functions);
    FOR_EACH (function, functions)
        text_print(&code.functions, "%s", (*function)->compiled.data);
    if (on_gpu(&emitter))
        share_out_gpu_sources(&code, &functions);
    else
        share_out_cpu_sources(&code, &functions, emitter.lanes);
    for (int i = 0; i < count; i++)
        for (KernelCode *each = &code.kernels[i]; each; each = each->alternative) {
            const Function *function = map_get(&function_of, each);
            if (function) {
                each->source = function->source;
                each->function = function->number;
                each->text = &function->text;
            }
        }
    return code;
}
