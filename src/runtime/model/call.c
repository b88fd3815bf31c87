// Calling a method: takes a lane and the model's lock, checks the inputs, and runs the program.
#include "runtime/model/call.h"

#include "runtime/cuda/faults.h"
#include "runtime/cuda/instance.h"

#include <stdlib.h>
#include <string.h>

// ---- lanes ----

// The one used last, whose memory is still in the cache.
static Lane *take_lane(braze_model *model) {
    pthread_mutex_lock(&model->lane_lock);
    Lane *lane = model->idle_lanes;
    if (lane)
        model->idle_lanes = lane->next;
    pthread_mutex_unlock(&model->lane_lock);
    if (lane || !(lane = calloc(1, sizeof *lane)) || (lane->workspace = braze_workspace_create()))
        return lane;
    free(lane);
    return NULL;
}

static void return_lane(braze_model *model, Lane *lane) {
    pthread_mutex_lock(&model->lane_lock);
    lane->next = model->idle_lanes;
    model->idle_lanes = lane;
    pthread_mutex_unlock(&model->lane_lock);
}

void lanes_destroy(braze_model *model, const Session *session) {
    for (Lane *lane = model->idle_lanes, *next; lane; lane = next) {
        next = lane->next;
        if (lane->stream && session->card)
            driver.destroy_stream(lane->stream);
        braze_workspace_destroy(lane->workspace);
        block_free(&lane->tables);
        block_free(&lane->staging);
        free(lane);
    }
}

static braze_code lay_out_tables(Call *call) {
    const Method *signature = call->method->signature;
    const PackageProgram *code = call->binding->code;
    const Program *program = code->program;
    int symbols = signature->symbols.count + program->header.symbol_count;
    const Piece pieces[] = {PIECE(call->arguments.inputs, signature->inputs.count),
                            PIECE(call->arguments.symbols, symbols),
                            PIECE(call->arguments.values, signature->formulas.count),
                            PIECE(call->addresses, code->input_count),
                            PIECE(call->staged, signature->inputs.count + call->binding->copied.count + 1),
                            PIECE(call->hosted, code->hosted_count),
                            PIECE(call->places, program->buffers.count),
                            PIECE(call->results, program->outputs.count)};
    if (!block_divide(&call->lane->tables, pieces, COUNT_OF(pieces)))
        return status_set(call->status, BRAZE_OUT_OF_MEMORY, "out of memory while starting a call");
    memset(call->arguments.symbols, 0, (size_t)symbols * sizeof(int64_t));
    return BRAZE_OK;
}

// ---- on a GPU ----

// A stream of our own also follows the default one, where a caller with none has made its inputs.
static braze_code enter_gpu(Call *call) {
    braze_model *model = call->method->model;
    const braze_gpu *given = call->options->gpu;
    if (given && given->device != call->method->gpu)
        return status_set(call->status, BRAZE_INVALID_ARGUMENT,
                          "the call is on GPU %d, but the model is on GPU %d", given->device,
                          call->method->gpu);
    braze_gpu gpu = given ? *given : (braze_gpu){.device = call->method->gpu, .stream = call->lane->stream};
    gpu.deterministic |= model->package->manifest.deterministic;
    call->waits = !given || !call->options->outputs_on_gpu;
    braze_code code = session_begin(&call->session, &gpu, call->status);
    if (code == BRAZE_OK && !given && !gpu.stream) {
        code = driver_check(driver.create_stream(&call->lane->stream, 0), "make a stream", call->status);
        call->session.gpu.context = call->session.gpu.stream = call->lane->stream;
    }
    if (code == BRAZE_OK && call->method->uses_state && model->state_is_busy &&
        model->state_stream != call->session.gpu.stream)
        code = session_settle(&call->session, call->status);
    return code;
}

static braze_code finish_on_gpu(const Call *call) {
    braze_model *model = call->method->model;
    if (call->method->uses_state) {
        model->state_is_busy = !call->waits;
        model->state_stream = call->session.gpu.stream;
    }
    if (!call->waits)
        return BRAZE_OK;
    const braze_program *loaded = call->binding->code->loaded;
    Instance *instance;
    braze_code code = session_wait(&call->session, call->status);
    if (code == BRAZE_OK)
        code =
            instance_find(loaded->code, &loaded->program, call->session.card, false, &instance, call->status);
    return code == BRAZE_OK ? faults_report(call->session.card, instance, call->status) : code;
}

// ---- the call ----

static braze_code run_program(Call *call) {
    const braze_host host = call_host(call);
    const braze_run run = {.inputs = call->addresses,
                           .symbols = call->arguments.symbols,
                           .threads = model_threads(call->method->model, call->options->threads),
                           .host = &host,
                           .gpu = call->session.card ? &call->session.gpu : NULL};
    Feeder feeder = call->binding->feeder;
    braze_code code =
        program_run_fed(call->binding->code->loaded, call->binding->prepared, call->lane->workspace, &run,
                        &feeder, feeder.streamer != NULL, call->status);
    if (call->is_damaged)
        return status_set(call->status, BRAZE_INVALID_ARGUMENT,
                          "%s is damaged: an output has an impossible layout",
                          call->method->model->package->zip->label);
    return code == BRAZE_HOST_FAILED ? status_set(call->status, BRAZE_OUT_OF_MEMORY,
                                                  "out of memory: could not allocate the outputs")
                                     : code;
}

static braze_code run_checked(Call *call, braze_item *outputs) {
    braze_code code = call->method->gpu == ON_HOST ? BRAZE_OK : enter_gpu(call);
    if (code == BRAZE_OK)
        code = call_stage_inputs(call);
    if (code == BRAZE_OK)
        code = run_program(call);
    if (code == BRAZE_OK)
        code = call_write_back(call);
    if (code == BRAZE_OK)
        code = call_deliver(call, outputs);
    call_free_staged(call);
    if (call->session.card && code == BRAZE_OK) {
        code = finish_on_gpu(call);
    } else if (call->session.card) {
        braze_status ignored;
        session_wait(&call->session, &ignored);
    }
    braze_items_release(call->hosted, call->hosted_count);
    session_end(&call->session);
    return code;
}

// On success the caller holds the model's lock, and the method's binding is up to date.
static braze_code lock_model(braze_method *method, braze_status *status) {
    braze_model *model = method->model;
    if (!method->uses_state) {
        pthread_rwlock_rdlock(&model->lock);
        if (method->binding && method->binding->generation == model->generation)
            return BRAZE_OK;
        pthread_rwlock_unlock(&model->lock);
    }
    pthread_rwlock_wrlock(&model->lock);
    braze_code code = method_bind(method, true, status);
    if (code != BRAZE_OK)
        pthread_rwlock_unlock(&model->lock);
    return code;
}

static braze_code call_locked(Call *call, const braze_item *inputs, int32_t input_count,
                              braze_item *outputs) {
    braze_model *model = call->method->model;
    call->binding = call->method->binding;
    call->lane = take_lane(model);
    if (!call->lane)
        return status_set(call->status, BRAZE_OUT_OF_MEMORY, "out of memory while starting a call");
    braze_code code = lay_out_tables(call);
    if (code == BRAZE_OK)
        code = arguments_check(call->method, inputs, input_count, &call->arguments, call->status);
    if (code == BRAZE_OK)
        code = run_checked(call, outputs);
    return_lane(model, call->lane);
    return code;
}

braze_code braze_method_call(braze_method *method, const braze_item *inputs, int32_t input_count,
                             braze_item *outputs, int32_t output_count, const braze_call_options *options,
                             braze_status *status) {
    static const braze_call_options defaults;
    Call call = {.method = method, .options = options ? options : &defaults, .status = status};
    for (int32_t i = 0; outputs && i < output_count; i++)
        outputs[i].owner = NULL;
    int wanted = method->signature->outputs.count;
    if (output_count != wanted || (wanted && !outputs))
        return status_set(
            status, BRAZE_INVALID_ARGUMENT, "the method \"%s\" has %d output%s, but there is room for %d",
            method->signature->name, wanted, wanted == 1 ? "" : "s", outputs ? output_count : 0);
    braze_code code = check_reserved(call.options->reserved, COUNT_OF(defaults.reserved), status);
    if (code == BRAZE_OK)
        code = lock_model(method, status);
    if (code != BRAZE_OK)
        return code;
    code = call_locked(&call, inputs, input_count, outputs);
    pthread_rwlock_unlock(&method->model->lock);
    if (code != BRAZE_OK)
        braze_items_release(outputs, output_count);
    return code;
}
