// The token loop. A decoder's methods pass the position, the token and the logits to each other as state, so
// the loop only chooses which to call. docs/generation.md lists them.
#include "braze/generate.h"

#include "runtime/model/model.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>

#define REFUSE(job, ...) status_set((job)->status, BRAZE_INVALID_ARGUMENT, __VA_ARGS__)

typedef struct Job {
    braze_model *model;
    const int64_t *prompt;
    int64_t prompt_length, max_new_tokens;
    braze_generate_options options;
    int64_t *new_ids, new_count;
    braze_status *status;

    // From the package's metadata.
    int64_t max_length, prefill_length, vocabulary;
    const char *stop_ids;
} Job;

// ---- checks ----

// Zero if there is none.
static int64_t read_limit(const braze_method *method, const char *key) {
    const char *text = braze_method_metadata(method, key);
    int64_t limit = text ? strtoll(text, NULL, 10) : 0;
    return limit > 0 && limit <= INT32_MAX ? limit : 0;
}

static braze_code read_limits(Job *job) {
    const braze_method *any = job->model->package->manifest.methods.count ? job->model->methods : NULL;
    if (any) {
        job->max_length = read_limit(any, "decoder.max_length");
        job->prefill_length = read_limit(any, "decoder.prefill_length");
        job->vocabulary = read_limit(any, "decoder.vocabulary");
        job->stop_ids = braze_method_metadata(any, "decoder.stop_ids");
    }
    return job->max_length && job->prefill_length && job->vocabulary
               ? BRAZE_OK
               : REFUSE(job, "the package cannot generate: braze.package_decoder did not make it");
}

static braze_code check_prompt(const Job *job) {
    if (job->prompt_length < 1 || !job->prompt)
        return REFUSE(job, "the prompt is empty");
    if (job->max_new_tokens < 0)
        return REFUSE(job, "max_new_tokens is %" PRId64 ", but cannot be negative", job->max_new_tokens);
    if (job->max_new_tokens > job->max_length - job->prompt_length)
        return REFUSE(job,
                      "a prompt of %" PRId64 " tokens and %" PRId64
                      " new ones exceed the package's max_length of %" PRId64,
                      job->prompt_length, job->max_new_tokens, job->max_length);
    for (int64_t i = 0; i < job->prompt_length; i++)
        if (job->prompt[i] < 0 || job->prompt[i] >= job->vocabulary)
            return REFUSE(job,
                          "token id %" PRId64 ", at position %" PRId64
                          " of the prompt, is out of range: the vocabulary has %" PRId64,
                          job->prompt[i], i, job->vocabulary);
    return BRAZE_OK;
}

static braze_code check_options(const Job *job) {
    const braze_generate_options *options = &job->options;
    if (!(options->temperature >= 0 && options->temperature <= FLT_MAX))
        return REFUSE(job, "temperature is %g, but must be finite and not negative", options->temperature);
    if (!(options->top_p >= 0 && options->top_p <= 1))
        return REFUSE(job, "top_p is %g, but must be from 0 to 1", options->top_p);
    if (options->top_k < 0)
        return REFUSE(job, "top_k is %" PRId64 ", but cannot be negative", options->top_k);
    if (options->stop_count < 0 || (options->stop_count > 0 && !options->stop_ids))
        return REFUSE(job, "the %d stop ids are missing", options->stop_count);
    return check_reserved(options->reserved, COUNT_OF(options->reserved), job->status);
}

// ---- calls ----

static braze_code call(const Job *job, const char *name, const braze_item *inputs, int32_t count) {
    const Tokens *tokens = &job->model->tokens;
    const braze_call_options options = {job->options.threads, .outputs_on_gpu = tokens->card,
                                        .gpu = tokens->card ? &tokens->gpu : NULL};
    braze_method *method;
    braze_code code = braze_model_method(job->model, name, &method, job->status);
    // Each returns None.
    braze_item result = {0};
    if (code == BRAZE_OK)
        code = braze_method_call(method, inputs, count, &result, 1, &options, job->status);
    braze_items_release(&result, 1);
    return code;
}

static braze_item vector_of(const void *data, braze_dtype dtype, int64_t length) {
    return (braze_item){.tensor = braze_tensor_contiguous((void *)data, dtype, 1, &length)};
}

static braze_code move_to(const Job *job, int64_t position) {
    const braze_generate_options *options = &job->options;
    const int64_t integers[] = {position, job->prompt[position], (int64_t)options->seed, options->top_k};
    const float reals[] = {(float)options->temperature, (float)options->top_p};
    const braze_item inputs[] = {vector_of(integers, BRAZE_INT64, COUNT_OF(integers)),
                                 vector_of(reals, BRAZE_FLOAT32, COUNT_OF(reals))};
    return call(job, "begin", inputs, COUNT_OF(inputs));
}

static braze_code read_prompt(const Job *job) {
    braze_code code = BRAZE_OK;
    for (int64_t start = 0, end; code == BRAZE_OK && start < job->prompt_length; start = end) {
        end = job->prompt_length - start < job->prefill_length ? job->prompt_length
                                                               : start + job->prefill_length;
        const int64_t sizes[] = {1, end - start};
        const braze_item inputs[] = {
            {.tensor = braze_tensor_contiguous((void *)(job->prompt + start), BRAZE_INT64, 2, sizes)},
            {BRAZE_ITEM_INTEGER, .integer = end}};
        code = move_to(job, start);
        if (code == BRAZE_OK)
            code = end - start > 1 ? call(job, "prefill", inputs, COUNT_OF(inputs))
                                   : call(job, "model", NULL, 0);
    }
    return code;
}

static braze_code pick_token(const Job *job) {
    const braze_generate_options *options = &job->options;
    braze_item ids = vector_of(job->model->tokens.ids, BRAZE_INT64, job->max_length);
    ids.on_gpu = job->model->tokens.card;
    if (options->temperature < FLT_MIN || options->top_k == 1)
        return call(job, "pick_greedily", &ids, 1);
    braze_code code = BRAZE_OK;
    if (options->top_k > 0 && options->top_k < job->vocabulary)
        code = call(job, "keep_top_k", NULL, 0);
    if (code == BRAZE_OK && options->top_p > 0 && options->top_p < 1)
        code = call(job, "keep_top_p", NULL, 0);
    return code == BRAZE_OK ? call(job, "pick_at_random", &ids, 1) : code;
}

static braze_code start_step(const Job *job, int64_t step) {
    braze_code code = step ? call(job, "model", NULL, 0) : read_prompt(job);
    if (code == BRAZE_OK)
        code = pick_token(job);
    return code == BRAZE_OK ? tokens_mark(&job->model->tokens, step, job->status) : code;
}

// ---- the loop ----

static bool is_stop(const Job *job, int64_t id) {
    for (int32_t i = 0; i < job->options.stop_count; i++)
        if (job->options.stop_ids[i] == id)
            return true;
    char *rest = job->options.stop_ids ? NULL : (char *)job->stop_ids;
    for (bool more = rest && *rest; more; more = *rest++ == ',')
        if (strtoll(rest, &rest, 10) == id)
            return true;
    return false;
}

// Returns whether to go on.
static bool deliver(Job *job) {
    int64_t id = job->model->tokens.ids[job->prompt_length + job->new_count];
    if (job->new_ids)
        job->new_ids[job->new_count] = id;
    job->new_count++;
    return (!job->options.on_token || job->options.on_token(job->options.context, id)) && !is_stop(job, id);
}

static braze_code run_loop(Job *job) {
    Tokens *tokens = &job->model->tokens;
    braze_method *method;
    braze_code code = braze_model_method(job->model, "model", &method, job->status);
    if (code == BRAZE_OK && !tokens->ids)
        code = tokens_open(tokens, braze_method_gpu(method), job->max_length, job->status);
    for (int64_t started = 0; code == BRAZE_OK && job->new_count < job->max_new_tokens;) {
        if (started < job->max_new_tokens && started < job->new_count + tokens->depth) {
            code = start_step(job, started++);
            continue;
        }
        code = tokens_await(tokens, job->new_count, job->status);
        if (code == BRAZE_OK && !deliver(job))
            // Borrowed weights may be freed once this returns.
            return tokens_await(tokens, started - 1, job->status);
    }
    return code;
}

braze_code braze_model_generate(braze_model *model, const int64_t *prompt, int64_t prompt_length,
                                int64_t max_new_tokens, const braze_generate_options *options,
                                int64_t *new_ids, int64_t *new_count, braze_status *status) {
    Job job = {model, prompt, prompt_length, max_new_tokens, .new_ids = new_ids, .status = status};
    if (options)
        job.options = *options;
    braze_code code = read_limits(&job);
    if (code == BRAZE_OK)
        code = check_prompt(&job);
    if (code == BRAZE_OK)
        code = check_options(&job);
    if (code == BRAZE_OK && pthread_mutex_lock(&model->generating) != 0)
        code = REFUSE(&job, "a model cannot generate from inside its own callback");
    if (code == BRAZE_OK) {
        code = run_loop(&job);
        pthread_mutex_unlock(&model->generating);
    }
    if (new_count)
        *new_count = job.new_count;
    return code;
}
