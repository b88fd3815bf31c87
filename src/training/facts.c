#include "training/facts.h"

#include "aten/call.h"
#include "braze/training.h"
#include "ir/analysis.h"
#include "ir/foresight.h"
#include "ir/gradients.h"
#include "training/apart.h"

#include <string.h>

enum {
    UNREAD_BITS = 64,
    // A row of up to this length stays in cache or in registers from one sweep to the next.
    SHORT_ROW = 1 << 14,
    CHEAP_SWEEP = 8,
    // More terms than a pooling window has.
    MANY_TERMS = 16,
};

typedef struct Student {
    Arena *arena;
    JointGraph joint;
    Apart apart;
    bool on_gpu;
    // By node id: the tensor that it stands in for, plus one, and the last walk that reached it.
    int *stands_for, *reached_by;
    int walk;
} Student;

static Work reduction_work(const Node *node, const ExprList *expressions) {
    const Loop *loop = &node->loop;
    Dims sweep = dims_slice(&loop->domain, loop->parallel, loop->domain.rank);
    bool along_rows = true;
    FOR_EACH (at, *expressions)
        if ((*at)->op == OP_LOAD && (*at)->axes >> loop->parallel)
            along_rows &=
                (*at)->args[(*at)->count - 1] == expr_axis(loop->domain.rank - 1, sweep.at[sweep.rank - 1]);
    return along_rows && dims_example_product(node->graph->pool, &sweep) <= SHORT_ROW &&
                   arithmetic_cost(expressions) <= CHEAP_SWEEP
               ? WORK_FUSED
               : WORK_REDUCTION;
}

static void note_node(Facts *facts, const Node *node) {
    ExprPool *pool = node->graph->pool;
    ExprList expressions = node_expressions(node);
    int64_t points = node_has_loop(node) ? dims_example_product(pool, &node->loop.domain) : 0;
    Work work = WORK_ROUTINE;
    if (node->kind == NODE_MAP || node->kind == NODE_EMPTY)
        work = node_is_view(node) ? WORK_VIEW : WORK_FUSED;
    else if (node->kind == NODE_REDUCE)
        work = reduction_work(node, &expressions);
    else if (node->kind == NODE_EXTERN)
        work = WORK_HOST;
    else if (node->kind == NODE_INPUT) // a seed: every other input stands in for a tensor
        work = WORK_RANDOM;
    facts->work = work > facts->work ? work : facts->work;
    facts->operations += points * arithmetic_cost(&expressions);
    facts->swept += node->kind == NODE_REDUCE ? points : 0;
}

// The tensors that an operand of a routine shows.
static NodeList shown_by(const Student *student, Node *operand) {
    if (student->stands_for[operand->id])
        return (NodeList){arena_copy(student->arena, (const void *)&operand, sizeof(Node *)), 1, 1};
    return operand->kind == NODE_MAP ? node_sources(operand) : (NodeList){0};
}

static void note_routine(Student *student, const Node *routine, bool is_backward) {
    Attention attention = node_is_training_attention(routine) ? attention_of(routine) : (Attention){0};
    for (int i = 0; i < routine->operand_count; i++) {
        Node *operand = routine->operands[i];
        NodeList shown = shown_by(student, operand);
        FOR_EACH (node, shown) {
            if (!student->stands_for[(*node)->id])
                continue;
            Facts *facts = student->joint.facts;
            facts += facts[student->stands_for[(*node)->id] - 1].root;
            facts->in_forward_memory |= !is_backward;
            // On the CPU this routine copies its operands, and a map can be computed on the way.
            facts->in_backward_memory |=
                is_backward && (student->on_gpu || routine->kind != NODE_WEIGHT_GRADIENT);
            facts->is_delicate |=
                operand == attention.operands[ROLE_LOGSUMEXP] || operand == attention.operands[ROLE_MASK];
        }
    }
}

// Visits what the call made for one of its results, and appends the tensors that this reads.
static void walk(Student *student, braze_value value, ValueList *read) {
    Facts *facts = &student->joint.facts[value];
    NodeList pending = {0};
    PUSH(student->arena, pending, student->apart.computed[value]);
    student->walk++;
    while (pending.count) {
        const Node *node = pending.items[--pending.count];
        if (student->reached_by[node->id] == student->walk)
            continue;
        student->reached_by[node->id] = student->walk;
        if (student->stands_for[node->id]) {
            PUSH(student->arena, *read, student->stands_for[node->id] - 1);
            continue;
        }
        note_node(facts, node);
        if (node_is_routine(node) || node->kind == NODE_EXTERN)
            note_routine(student, node, student->joint.marks[value] & BRAZE_MARK_BACKWARD);
        NodeList sources = node->kind == NODE_EXTERN ? (NodeList){0} : node_sources(node);
        FOR_EACH (source, sources)
            PUSH(student->arena, pending, *source);
    }
}

static uint64_t operands_not_in(const JointGraph *joint, const CapturedCall *call, const ValueList *read) {
    uint64_t unread = UINT64_MAX;
    FOR_EACH (value, *read) {
        bool is_operand = false;
        for (int i = 0; i < call->operands.count; i++) {
            bool matches = joint_graph_operand(joint, call, i) == *value;
            is_operand |= matches;
            if (matches && i < UNREAD_BITS)
                unread &= ~(1ULL << i);
        }
        // It saw through an operand, and there is no telling which.
        if (!is_operand)
            return 0;
    }
    return unread;
}

static bool carries_draw(const CapturedCall *call) {
    return call && strcmp(call->operation.name, "braze.with_draw.default") == 0;
}

static void study_call(Student *student, const CapturedCall *call) {
    JointGraph *joint = &student->joint;
    Facts *results = &joint->facts[call->first_result];
    int count = call->operation.result_count;
    const Lowering *lowering = lowering_find(call->operation.name);
    bool reads_all = !count || !lowering || call->writes || lowering->reads_storage || carries_draw(call);
    ValueList read = {0};
    for (int i = 0; i < count; i++) {
        results[i].call = call;
        walk(student, call->first_result + i, &read);
        reads_all |= results[i].work == WORK_HOST;
    }
    joint->unread[call->origin->call] = reads_all ? 0 : operands_not_in(joint, call, &read);

    if (strcmp(call->operation.name, "aten._log_softmax_backward_data.default") == 0 &&
        call->operands.count == 2)
        joint->facts[joint->facts[joint_graph_operand(joint, call, 1)].root].is_exponent = true;

    bool is_closed = true, is_delicate = read.count > 0, has_draw = false;
    for (int i = 0; i < call->operands.count; i++) {
        const Facts *operand = &joint->facts[joint_graph_operand(joint, call, i)];
        has_draw |= carries_draw(operand->call);
        is_closed &= operand->is_closed || !joint_graph_reads(joint, call, i);
        is_delicate &= operand->is_delicate || !joint_graph_reads(joint, call, i);
    }
    for (Facts *facts = results; facts < results + count; facts++) {
        // Finding a pooling window's maximum again costs a GPU less than eight bytes for its position do.
        if (student->on_gpu && facts->work == WORK_REDUCTION &&
            facts->swept <= 2L * MANY_TERMS * facts->elements &&
            facts->bytes == facts->elements * (int64_t)sizeof(int64_t))
            facts->work = WORK_FUSED;
        // The host knows nothing of Braze's draws.
        if (has_draw && facts->work == WORK_HOST)
            facts->work = WORK_RANDOM;
        facts->is_closed = is_closed && facts->work < WORK_HOST;
        facts->is_delicate =
            (is_delicate && facts->work <= WORK_FUSED) || facts->swept >= MANY_TERMS * facts->elements;
        // A routine on the CPU can hand its tiles to an epilogue instead.
        facts->in_forward_memory =
            facts->work == WORK_HOST || (facts->work == WORK_ROUTINE && student->on_gpu);
        if (facts->work == WORK_VIEW && read.count)
            facts->root = joint->facts[read.items[0]].root;
    }
}

// A tensor that is still read after a later routine, as a residual is, has to wait in memory.
static void note_waiting(Arena *arena, JointGraph *joint) {
    int *routines_before = NEW_ARRAY(arena, int, joint->captured->types.count);
    FOR_EACH (call, joint->captured->calls) {
        braze_value first = call->first_result;
        if (!call->operation.result_count || joint->marks[first] & BRAZE_MARK_BACKWARD)
            continue;
        int latest = 0;
        for (int i = 0; i < call->operands.count; i++) {
            int count = routines_before[joint_graph_operand(joint, call, i)];
            latest = count > latest ? count : latest;
        }
        for (int i = 0; i < call->operands.count; i++) {
            braze_value operand = joint_graph_operand(joint, call, i);
            joint->facts[joint->facts[operand].root].in_forward_memory |=
                routines_before[operand] < latest && joint_graph_reads(joint, call, i);
        }
        for (int i = 0; i < call->operation.result_count; i++)
            routines_before[first + i] = latest + (joint->facts[first + i].work == WORK_ROUTINE);
    }
}

// A stand-in has eager's strides, but in the forward graph its readers will see what its call made.
static void note_layouts(const Student *student) {
    const Graph *graph = student->apart.graph;
    uint32_t *inner = NEW_ARRAY(student->arena, uint32_t, graph->nodes.count);
    FOR_EACH (at, graph->nodes) {
        const Node *node = *at;
        braze_value value = student->stands_for[node->id] - 1;
        const Node *made = value < 0 ? NULL : student->apart.computed[value];
        inner[node->id] = made ? inner[made->id] : foresee_inner_dimensions(node, inner);
        if (!made || node->sizes.rank < 3)
            continue;
        Dims contiguous = dims_contiguous_strides(&node->sizes);
        Facts *facts = &student->joint.facts[value];
        facts->channels = expr_example(node->sizes.at[1]);
        facts->is_channels_last = !facts->is_view && inner[node->id] == 1U << 1 &&
                                  !expr_is(contiguous.at[1], 1) && dims_equal(&node->strides, &contiguous);
    }
}

JointGraph joint_graph_study(Arena *arena, const braze_graph *captured, const uint8_t *marks, bool on_gpu) {
    Student student = {.arena = arena, .apart = lower_apart(arena, captured, marks), .on_gpu = on_gpu};
    const Graph *graph = student.apart.graph;
    student.joint = (JointGraph){captured, marks, NEW_ARRAY(arena, Facts, captured->types.count),
                                 student.apart.twins, NEW_ARRAY(arena, uint64_t, captured->calls.count)};
    student.stands_for = NEW_ARRAY(arena, int, graph->nodes.count);
    student.reached_by = NEW_ARRAY(arena, int, graph->nodes.count);
    Facts *facts = student.joint.facts;
    for (braze_value value = 0; value < captured->types.count; value++) {
        const Node *node = student.apart.stand_ins[value];
        const Dims *sizes = &node->sizes;
        student.stands_for[node->id] = student.apart.twins[value] + 1;
        facts[value] = (Facts){.root = value, .elements = dims_example_product(graph->pool, sizes)};
        facts[value].is_view = captured->types.items[value].base != value;
        facts[value].bytes = facts[value].elements * dtype_bytes(node->dtype);
        facts[value].row_length = sizes->rank ? expr_example(sizes->at[sizes->rank - 1]) : 1;
    }
    FOR_EACH (input, captured->inputs) {
        facts[input->value].work = WORK_INPUT;
        facts[input->value].is_view = false;
        facts[input->value].in_forward_memory = true;
        if (input->is_seed)
            student.stands_for[student.apart.stand_ins[input->value]->id] = 0;
    }
    FOR_EACH (call, captured->calls)
        study_call(&student, call);
    note_waiting(arena, &student.joint);
    note_layouts(&student);
    FOR_EACH (output, captured->outputs)
        if (!(marks[*output] & BRAZE_MARK_WANTED)) {
            facts[facts[*output].root].in_forward_memory = true;
            facts[captured->types.items[*output].base].is_channels_last = false;
        }
    return student.joint;
}

braze_value joint_graph_operand(const JointGraph *joint, const CapturedCall *call, int operand) {
    return joint->twins[call->operands.items[operand]];
}

bool joint_graph_reads(const JointGraph *joint, const CapturedCall *call, int operand) {
    return operand >= UNREAD_BITS || !(joint->unread[call->origin->call] >> operand & 1);
}
