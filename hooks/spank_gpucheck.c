/* slurm-gpucheck: adds --gpucheck=deep|skip|requeue-on-hang to sbatch, srun and salloc.
 *
 * deep or skip reaches each node's prolog as SPANK_GPUCHECK. requeue-on-hang, which may follow either after a
 * comma, becomes a variable of the job, where the sweeper's watch finds it. The hook and the sweeper, not
 * this plugin, decide whether the site allows a request. Slurm loads only plugins built against its own release:
 *
 *     cc -shared -fPIC -O2 -o spank_gpucheck.so spank_gpucheck.c
 */
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>
#include <sys/types.h>

#include <slurm/spank.h>

SPANK_PLUGIN(gpucheck, 1)

static const char *prolog_request;
static int requeue_on_hang;

static int is_word(const char *text, size_t length, const char *word) {
    return length == strlen(word) && !strncasecmp(text, word, length);
}

static int read_option(int value, const char *argument, int remote) {
    const char *rest = argument ? argument : "";
    prolog_request = NULL;
    requeue_on_hang = 0;
    do {
        size_t length = strcspn(rest, ",");
        if (is_word(rest, length, "requeue-on-hang")) {
            requeue_on_hang = 1;
        } else if (!prolog_request && is_word(rest, length, "deep")) {
            prolog_request = "deep";
        } else if (!prolog_request && is_word(rest, length, "skip")) {
            prolog_request = "skip";
        } else {
            slurm_error("--gpucheck takes deep or skip, requeue-on-hang, or both, as in deep,requeue-on-hang");
            return -1;
        }
        rest += length;
    } while (*rest++ == ',');
    return 0;
}

static struct spank_option option = {
    .name = "gpucheck",
    .arginfo = "deep|skip|requeue-on-hang",
    .usage = "If the site allows: test the job's GPUs under load before it starts, skip the checks, "
             "or requeue the job when it hangs.",
    .has_arg = 1,
    .cb = read_option,
};

int slurm_spank_init(spank_t spank, int argc, char **argv) {
    /* sbatch and salloc see only options that are registered here, not a spank_options table. */
    return spank_option_register(spank, &option) == ESPANK_SUCCESS ? 0 : -1;
}

int slurm_spank_init_post_opt(spank_t spank, int argc, char **argv) {
    int submitting = spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_ALLOCATOR;
    if (!prolog_request || !submitting) return 0;
    return spank_job_control_setenv(spank, "GPUCHECK", prolog_request, 1) == ESPANK_SUCCESS ? 0 : -1;
}

int slurm_spank_user_init(spank_t spank, int argc, char **argv) {
    /* A failure here would fail the job, which is worse than a hang that is only reported. */
    if (requeue_on_hang) spank_setenv(spank, "GPUCHECK_REQUEUE_ON_HANG", "1", 1);
    return 0;
}
