// Times the CPU routines on one thread, against the multiply-add rate that the same core reaches.
//
//   make test-c
//   build/develop/bench_routines [TARGET [PART OF A CASE'S NAME]]
//
// As in a real model, weights come from memory on every call while activations stay in cache.
#include "runtime/cpu/routines.h"
#include "base/arena.h"
#include "base/clock.h"
#include "runtime/cpu/tasks.h"
#include "runtime/profile/ceilings.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WEIGHT_ELEMENTS = 96 << 20, ACTIVATION_ELEMENTS = 8 << 20, SCRATCH_BYTES = 4 << 20, ROUNDS = 15 };
// A model with layers this small stays in cache as a whole.
enum { TINY_WEIGHTS = 4096 };

typedef void Routine(const braze_call *call, void *description);

static const Target *target;
static const char *filter = "";
static float *all_weights, *weights, *input, *output;
static void *scratch_memory;
static int64_t input_pitch, weight_pitch, output_pitch, output_stride;
static double peak;

static void *scratch(const braze_call *call, int64_t bytes) {
    (void)call;
    return bytes <= SCRATCH_BYTES ? scratch_memory : NULL;
}

static void *team_scratch(const braze_call *call, int64_t bytes) {
    return (char *)scratch(call, 2 * bytes) + SCRATCH_BYTES / 2;
}

static const void *locate_input(const braze_call *call, int64_t batch) {
    (void)call;
    return input + batch * input_pitch;
}

static const void *locate_weights(const braze_call *call, int64_t batch) {
    (void)call;
    return weights + batch * weight_pitch;
}

static void finish(const braze_call *call, const braze_tile *tile) {
    (void)call;
    float *to = output + tile->batch * output_pitch + tile->row * output_stride + tile->column;
    for (int64_t i = 0; i < tile->rows; i++)
        memcpy(to + i * output_stride, (float *)tile->data + i * tile->stride, tile->columns * sizeof *to);
}

// Each call reads the next `weight_count` weights, so that none is in cache.
static void report(const char *name, Routine *routine, void *description, int64_t products,
                   int64_t weight_count) {
    if (!strstr(name, filter))
        return;
    int64_t calls = 1 + 100000000 / (products + 30 * weight_count + 20000), finished = 0;
    braze_call call = {.routines = routines_for(target),
                       .threads = 1,
                       .scratch = scratch,
                       .team_scratch = team_scratch,
                       .finished = &finished};
    double best = 1e9;
    for (int round = 0; round < ROUNDS; round++) {
        double start = clock_seconds();
        for (int64_t i = 0; i < calls; i++) {
            weights += weight_count > TINY_WEIGHTS ? round_up(weight_count, 16) : 0;
            if (weights + weight_count + ACTIVATION_ELEMENTS > all_weights + WEIGHT_ELEMENTS)
                weights = all_weights;
            finished = 0;
            routine(&call, description);
        }
        double time = (clock_seconds() - start) / (double)calls;
        best = time < best ? time : best;
    }
    printf("%-44s %9.1f us %4.0f%% of peak %5.1f GB/s of weights\n", name, best * 1e6,
           200 * (double)products / best / peak, 4e-9 * (double)weight_count / best);
}

static void run_matmul(const braze_call *call, void *description) {
    call->routines->matmul(call, description);
}

static void run_convolution(const braze_call *call, void *description) {
    ((braze_convolution *)description)->weights = weights;
    call->routines->convolution(call, description);
}

static void run_attention(const braze_call *call, void *description) {
    call->routines->attention(call, description);
}

static void time_matmuls(void) {
    static const char *const forms[] = {"packed",  "[n][k]", "[k][n]",     "bfloat16",
                                        "float16", "int8",   "int8 in 32s"};
    static const int64_t shapes[][4] = {{1, 32, 384, 384},   {1, 32, 1536, 384},  {1, 32, 384, 1536},
                                        {1, 128, 768, 768},  {1, 128, 3072, 768}, {1, 128, 768, 3072},
                                        {1, 197, 3072, 768}, {1, 64, 2304, 768},  {1, 64, 50257, 768},
                                        {1, 1, 1000, 2048},  {1, 1, 1536, 576},   {1, 8, 1536, 576},
                                        {1, 8, 64, 64},      {1, 1500, 384, 384}, {1, 1024, 1024, 1024},
                                        {1, 4096, 1, 256},   {96, 32, 32, 32},    {1000, 4, 4, 4}};
    for (int i = 0; i < COUNT_OF(shapes) * COUNT_OF(forms); i++) {
        int form = i % COUNT_OF(forms);
        const int64_t *shape = shapes[i / COUNT_OF(forms)], batch = shape[0], m = shape[1], n = shape[2],
                      k = shape[3];
        int64_t panel = form == 0 ? target_panel_width(target, 4, n, false) : 0;
        braze_matmul matmul = {BRAZE_REAL_F32,
                               batch,
                               m,
                               n,
                               k,
                               {locate_input, k, 1, .fetch = NULL},
                               {locate_weights, form == 2 ? n : 1, form == 2 ? 1 : k, .fetch = NULL},
                               panel,
                               .finish = finish};
        braze_scaling scaling = {32, input, NULL, .scale_stride = k / 32};
        matmul.right.element = (int32_t)smaller(larger(form - 2, 0), BRAZE_ELEMENT_I8);
        matmul.right.scaling = form == 6 ? &scaling : NULL;
        input_pitch = m * k;
        weight_pitch = k * round_up(n, larger(panel, 1)) / (form > 4 ? 4 : form > 2 ? 2 : 1);
        output_pitch = m * n;
        output_stride = n;
        char name[80];
        (void)snprintf(name, sizeof name, "matmul %ld of %ldx%ldx%ld %s", batch, m, n, k, forms[form]);
        report(name, run_matmul, &matmul, batch * m * n * k, batch * weight_pitch);
    }
}

static void time_convolutions(void) {
    // No outputs stands for depthwise. Images of three channels arrive one plane after another.
    static const struct {
        int64_t height, width, inputs, outputs, taps, stride;
    } shapes[] = {{224, 224, 3, 64, 7, 2},   {224, 224, 3, 32, 3, 2},    {224, 224, 3, 768, 16, 16},
                  {56, 56, 64, 64, 3, 1},    {56, 56, 128, 128, 3, 2},   {28, 28, 128, 128, 3, 1},
                  {14, 14, 256, 256, 3, 1},  {7, 7, 512, 512, 3, 1},     {56, 56, 64, 256, 1, 1},
                  {56, 56, 256, 64, 1, 1},   {56, 56, 256, 512, 1, 2},   {28, 28, 128, 512, 1, 1},
                  {14, 14, 1024, 256, 1, 1}, {14, 14, 1024, 2048, 1, 2}, {7, 7, 512, 2048, 1, 1},
                  {112, 112, 32, 16, 1, 1},  {112, 112, 16, 96, 1, 1},   {56, 56, 24, 144, 1, 1},
                  {56, 56, 144, 24, 1, 1},   {14, 14, 64, 384, 1, 1},    {7, 7, 960, 160, 1, 1},
                  {1, 3000, 384, 384, 3, 2}, {112, 112, 32, 0, 3, 1},    {112, 112, 96, 0, 3, 2},
                  {56, 56, 144, 0, 3, 1},    {28, 28, 192, 0, 3, 1},     {14, 14, 576, 0, 3, 1},
                  {7, 7, 960, 0, 3, 1},      {56, 56, 96, 0, 7, 1},      {14, 14, 384, 0, 7, 1}};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        int64_t inputs = shapes[i].inputs, taps = shapes[i].taps, stride = shapes[i].stride;
        bool depthwise = shapes[i].outputs == 0, planar = inputs == 3;
        output_stride = depthwise ? inputs : shapes[i].outputs;
        int64_t height = shapes[i].height, width = shapes[i].width, lines = height > 1 ? taps : 1;
        int64_t padding = taps == stride ? 0 : taps / 2;
        braze_convolution c = {
            .images = 1,
            .groups = depthwise ? inputs : 1,
            .group_inputs = depthwise ? 1 : inputs,
            .group_outputs = depthwise ? 1 : output_stride,
            .input_size = {1, height, width},
            .output_size = {1, divide_up(height, stride), width / stride},
            .taps = {1, lines, taps},
            .stride = {1, height > 1 ? stride : 1, stride},
            .padding = {0, height > 1 ? padding : 0, padding},
            .dilation = {1, 1, 1},
            .input = {locate_input, planar ? 1 : inputs, planar ? height * width : 1, .fetch = NULL},
            .panel = target_panel_width(target, 4, output_stride, depthwise),
            .finish = finish};
        int64_t depth = lines * taps * c.group_inputs;
        char name[80];
        (void)snprintf(name, sizeof name, "%s %ldx%ld %ld>%ld taps %ld stride %ld",
                       depthwise ? "depthwise" : "conv", height, width, inputs, output_stride, taps, stride);
        report(name, run_convolution, &c, c.output_size[1] * c.output_size[2] * depth * output_stride,
               depth * round_up(output_stride, c.panel));
    }
}

static void time_attention(void) {
    enum { HEADS = 12 };
    static const char *const masks[] = {"", "causal", "key mask", "full mask"};
    static const int64_t shapes[][4] = {{32, 32, 32, 2},     {64, 64, 64, 1},   {128, 128, 64, 0},
                                        {128, 128, 64, 3},   {197, 197, 64, 0}, {1500, 1500, 64, 0},
                                        {1024, 1024, 64, 1}, {1, 1024, 64, 2}};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        int64_t queries = shapes[i][0], keys = shapes[i][1], depth = shapes[i][2], mask = shapes[i][3];
        // Heads are interleaved, as a linear layer leaves them, except in a decoder's cache.
        braze_operand heads = {locate_input, queries > 1 ? HEADS * depth : depth, 1, .fetch = NULL};
        braze_attention attention = {BRAZE_REAL_F32,
                                     HEADS,
                                     queries,
                                     keys,
                                     depth,
                                     depth,
                                     heads,
                                     heads,
                                     heads,
                                     .scale = 0.125,
                                     .causal = mask == 1,
                                     .mask_shared = mask == 2,
                                     .finish = finish};
        if (mask > 1)
            attention.mask = (braze_operand){locate_weights, mask == 2 ? 0 : keys, 1, .fetch = NULL};
        input_pitch = queries > 1 ? depth : keys * depth;
        weight_pitch = 0;
        output_pitch = depth;
        output_stride = HEADS * depth;
        char name[80];
        (void)snprintf(name, sizeof name, "attention %ldx%ldx%ld %s", queries, keys, depth, masks[mask]);
        report(name, run_attention, &attention, HEADS * queries * keys * depth * (mask == 1 ? 1 : 2), 0);
    }
}

static float *filled(int64_t count) {
    float *data = aligned_alloc(64, count * sizeof *data);
    if (!data) {
        perror("bench_routines");
        exit(1);
    }
    for (int64_t i = 0; i < count; i++)
        data[i] = (float)(i * 7919 % 1009) / 1009 - 0.4F;
    // Both halves of each are then ordinary 16-bit floats too.
    for (int64_t i = 0; i < count; i++)
        ((uint16_t *)data)[2 * i] = ((uint16_t *)data)[2 * i + 1];
    return data;
}

int main(int count, char **arguments) {
    braze_status status;
    if (target_choose(count > 1 ? arguments[1] : NULL, &target, &status) != BRAZE_OK) {
        (void)fprintf(stderr, "%s\n", status.message);
        return 1;
    }
    filter = count > 2 ? arguments[2] : "";
    weights = all_weights = filled(WEIGHT_ELEMENTS);
    input = filled(ACTIVATION_ELEMENTS);
    output = filled(ACTIVATION_ELEMENTS);
    scratch_memory = filled(SCRATCH_BYTES / sizeof(float));
    for (int round = 0; round < ROUNDS; round++)
        peak = fmax(peak, cpu_flops_per_second(target->id, 1, BRAZE_FLOAT32));
    printf("%s: peak %.1f GFLOP/s\n", target->name, peak * 1e-9);
    time_matmuls();
    time_convolutions();
    time_attention();
}
