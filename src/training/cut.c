// Each tensor that the backward pass needs is either saved or computed there from others. That is a minimum
// cut: a tensor is two vertices, "computed in backward" and "available in backward". The edge between them
// costs what saving it does, and one from the source to the first costs what computing it again does.
// Costs are in bytes of memory traffic, and a byte that stays allocated between the passes counts as one.
#include "base/target.h"
#include "braze/training.h"
#include "training/facts.h"
#include "training/network.h"

// More than any way that is allowed. Saving is always possible in the end, so a cut always exists.
static const int64_t LAST_RESORT = (int64_t)1 << 44;
// Arithmetic hides behind memory traffic in a fused kernel, and only settles ties.
enum { OPERATIONS_PER_BYTE = 256 };

typedef struct Cutter {
    Arena arena;
    braze_graph *captured;
    const uint8_t *marks;
    bool on_gpu;
    braze_quantization quantization;
    JointGraph joint;
    braze_cut cut;
    const braze_cut *kept;
} Cutter;

static int computed(braze_value value) {
    return NETWORK_FIRST_VERTEX + 2 * value;
}

static int available(braze_value value) {
    return computed(value) + 1;
}

static int64_t saving_cost(const Facts *facts, uint8_t marks) {
    if (marks & BRAZE_MARK_OVERWRITTEN)
        return 4 * LAST_RESORT;
    if (marks & BRAZE_MARK_STATIC)
        return 0;
    // A view would keep all of its base alive, and that is saved in its place.
    bool is_barred = marks & BRAZE_MARK_RECOMPUTE || (facts->is_view && facts->work == WORK_VIEW);
    if (is_barred && !(marks & BRAZE_MARK_SAVE))
        return LAST_RESORT;
    // It is kept and read, and first written unless the forward pass does that anyway.
    return 1 + facts->bytes * (facts->in_forward_memory ? 2 : 3);
}

static int64_t recomputing_cost(const Facts *facts, uint8_t marks) {
    if (facts->work >= WORK_RANDOM || marks & BRAZE_MARK_SAVE || facts->call->operation.defines_symbols)
        return NETWORK_UNBOUNDED;
    // What has no input is worth knowing in the backward graph: a mask may turn out to be causal.
    if (marks & (BRAZE_MARK_RECOMPUTE | BRAZE_MARK_BACKWARD) || facts->is_closed || facts->work == WORK_VIEW)
        return 0;
    if (facts->work >= WORK_ROUTINE)
        return NETWORK_UNBOUNDED;
    int64_t cost = facts->operations / OPERATIONS_PER_BYTE;
    if (facts->work == WORK_REDUCTION)
        cost += facts->swept * (int64_t)sizeof(float);
    // Making it again just to write it out must cost more than saving it.
    return facts->in_backward_memory ? cost + 4 * facts->bytes : cost;
}

// Which tensors only the backward pass can make. It keeps its costly work, too.
static bool *find_late(Cutter *cutter) {
    int count = cutter->captured->types.count;
    bool *late = NEW_ARRAY(&cutter->arena, bool, count);
    for (braze_value value = 0; value < count; value++) {
        const Facts *facts = &cutter->joint.facts[value];
        late[value] = cutter->marks[value] & BRAZE_MARK_AFTER_FORWARD ||
                      (cutter->marks[value] & BRAZE_MARK_BACKWARD && facts->work >= WORK_ROUTINE);
        for (int i = 0; facts->call && i < facts->call->operands.count; i++)
            late[value] |= late[joint_graph_operand(&cutter->joint, facts->call, i)];
    }
    return late;
}

// Follows the backward pass from its results, through each tensor that `computes` says it makes itself.
static uint8_t *find_fates(Cutter *cutter, const bool *computes) {
    int count = cutter->captured->types.count;
    uint8_t *fates = NEW_ARRAY(&cutter->arena, uint8_t, count);
    for (braze_value value = count - 1; value >= 0; value--) {
        if (!fates[value] && !(cutter->marks[value] & BRAZE_MARK_WANTED))
            continue;
        fates[value] = computes[value] ? BRAZE_FATE_COMPUTED : BRAZE_FATE_SAVED;
        const CapturedCall *call = computes[value] ? cutter->joint.facts[value].call : NULL;
        for (int i = 0; call && i < call->operands.count; i++)
            if (joint_graph_reads(&cutter->joint, call, i))
                fates[joint_graph_operand(&cutter->joint, call, i)] = BRAZE_FATE_SAVED;
    }
    return fates;
}

// Each pixel has a scale if the channels are last, which is too many for a few of them.
static bool quantizes_channels_last(const Facts *facts) {
    enum { MANY_CHANNELS = 16 };
    return facts->is_channels_last && facts->channels >= MANY_CHANNELS;
}

// What the tensor takes as 8-bit floats, or -1 if it is to stay as it is.
static int64_t quantized_bytes(const Cutter *cutter, braze_value value) {
    const braze_quantization *quantization = &cutter->quantization;
    const Facts *facts = &cutter->joint.facts[value];
    bool is_eligible = quantization->dtypes >> cutter->captured->types.items[value].dtype & 1 &&
                       facts->bytes >= quantization->least_bytes &&
                       !(quantization->excludes_inputs && facts->work == WORK_INPUT);
    int64_t row_length = quantizes_channels_last(facts) ? facts->channels : facts->row_length;
    if (!is_eligible || facts->is_delicate || row_length < 2)
        return -1;
    return facts->elements + (quantization->scaled ? facts->elements / row_length : 0);
}

// A log-probability that is off by a share of itself gives a probability that is hardly off at all.
static uint8_t marks_of(const Cutter *cutter, braze_value value) {
    uint8_t marks = cutter->marks[value];
    bool is_safer = cutter->joint.facts[value].is_exponent && quantized_bytes(cutter, value) >= 0;
    return is_safer && !(marks & BRAZE_MARK_RECOMPUTE) ? marks | BRAZE_MARK_SAVE : marks;
}

static uint8_t *choose_fates(Cutter *cutter) {
    int count = cutter->captured->types.count;
    bool *late = find_late(cutter);
    const uint8_t *needed = find_fates(cutter, late);
    Network network = network_create(&cutter->arena, computed(count));
    for (braze_value value = 0; value < count; value++) {
        const Facts *facts = &cutter->joint.facts[value];
        if (late[value])
            continue;
        if (needed[value])
            network_connect(&network, available(value), NETWORK_SINK, NETWORK_UNBOUNDED);
        network_connect(&network, NETWORK_SOURCE, computed(value),
                        recomputing_cost(facts, marks_of(cutter, value)));
        network_connect(&network, computed(value), available(value),
                        saving_cost(facts, marks_of(cutter, value)));
        for (int i = 0; facts->call && i < facts->call->operands.count; i++)
            if (joint_graph_reads(&cutter->joint, facts->call, i))
                network_connect(&network, available(joint_graph_operand(&cutter->joint, facts->call, i)),
                                computed(value), NETWORK_UNBOUNDED);
    }
    const bool *in_backward = network_cut(&network);
    for (braze_value value = 0; value < count; value++)
        late[value] |= in_backward[computed(value)];
    return find_fates(cutter, late);
}

// Rounding large logits would change their exponentials many times over.
static void protect_exponents(Cutter *cutter, const uint8_t *fates) {
    JointGraph *joint = &cutter->joint;
    for (braze_value value = cutter->captured->types.count - 1; value >= 0; value--) {
        const Facts *facts = &joint->facts[value];
        bool passes_on = facts->is_exponent && fates[value] == BRAZE_FATE_COMPUTED && facts->call;
        for (int i = 0; passes_on && i < facts->call->operands.count; i++) {
            Facts *operand = &joint->facts[joint_graph_operand(joint, facts->call, i)];
            operand->is_exponent = operand->is_delicate = true;
        }
    }
}

static void keep_answer(void *context) {
    Cutter *cutter = context;
    Arena *arena = aten_arena(cutter->captured);
    braze_cut *cut = &cutter->cut;
    cut->fates = arena_copy(arena, cut->fates, (size_t)cut->value_count);
    cut->twins = arena_copy(arena, cut->twins, (size_t)cut->value_count * sizeof *cut->twins);
    cut->unread = arena_copy(arena, cut->unread, (size_t)cut->call_count * sizeof *cut->unread);
    cut->channels_last = arena_copy(arena, cut->channels_last, (size_t)cut->value_count * sizeof(bool));
    cutter->kept = arena_copy(arena, cut, sizeof *cut);
}

static void cut_graph(void *context) {
    Cutter *cutter = context;
    const braze_graph *captured = cutter->captured;
    cutter->joint = joint_graph_study(&cutter->arena, captured, cutter->marks, cutter->on_gpu);
    uint8_t *fates = choose_fates(cutter);
    protect_exponents(cutter, fates);
    bool *channels_last = NEW_ARRAY(&cutter->arena, bool, captured->types.count);
    cutter->cut = (braze_cut){.fates = fates,
                              .twins = cutter->joint.twins,
                              .unread = cutter->joint.unread,
                              .value_count = captured->types.count,
                              .call_count = captured->calls.count,
                              .channels_last = channels_last};
    for (braze_value value = 0; value < captured->types.count; value++) {
        if (fates[value] != BRAZE_FATE_SAVED || cutter->marks[value] & BRAZE_MARK_STATIC)
            continue;
        const Facts *facts = &cutter->joint.facts[value];
        int64_t whole = facts->bytes, quantized = quantized_bytes(cutter, value);
        if (quantized >= 0)
            fates[value] = BRAZE_FATE_QUANTIZED;
        channels_last[value] = quantized >= 0 ? quantizes_channels_last(facts) : facts->is_channels_last;
        cutter->cut.saved_bytes += quantized >= 0 ? quantized : whole;
        cutter->cut.spared_bytes += quantized >= 0 ? whole - quantized : 0;
    }
    braze_status status;
    if (arena_try(aten_arena(cutter->captured), &status, keep_answer, cutter) != BRAZE_OK)
        arena_rethrow(&cutter->arena, &status);
}

braze_code braze_graph_cut(braze_graph *graph, const braze_options *options, const uint8_t *marks,
                           int32_t mark_count, const braze_quantization *quantization, const braze_cut **cut,
                           braze_status *status) {
    if (aten_status(graph, status) != BRAZE_OK)
        return status->code;
    if (mark_count != graph->types.count)
        return status_set(status, BRAZE_INVALID_ARGUMENT,
                          "there are marks for %d tensors, but the graph has %d", mark_count,
                          graph->types.count);
    Cutter cutter = {.captured = graph,
                     .marks = marks,
                     .on_gpu = options && target_names_gpu(options->target),
                     .quantization = quantization ? *quantization : (braze_quantization){0}};
    braze_code code = arena_try(&cutter.arena, status, cut_graph, &cutter);
    arena_free(&cutter.arena);
    if (code == BRAZE_OK)
        *cut = cutter.kept;
    return code;
}
