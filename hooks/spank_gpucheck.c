/* slurm-gpucheck: adds --gpucheck=deep|skip to sbatch, srun and salloc.
 *
 * The value reaches each node's prolog as SPANK_GPUCHECK. The hook, not this plugin, decides whether
 * the site allows it. Slurm loads only plugins built against its own release:
 *
 *     cc -shared -fPIC -O2 -o spank_gpucheck.so spank_gpucheck.c
 */
#include <stddef.h>
#include <stdint.h>
#include <strings.h>
#include <sys/types.h>

#include <slurm/spank.h>

SPANK_PLUGIN(gpucheck, 1)

static const char *const choices[] = {"deep", "skip", NULL};
static const char *request;

static int read_option(int value, const char *argument, int remote) {
    for (const char *const *choice = choices; argument && *choice; choice++) {
        if (!strcasecmp(argument, *choice)) {
            request = *choice;
            return 0;
        }
    }
    slurm_error("--gpucheck takes deep or skip");
    return -1;
}

static struct spank_option option = {
    .name = "gpucheck",
    .arginfo = "deep|skip",
    .usage = "Test the job's GPUs under load before it starts, or skip the checks, if the site allows.",
    .has_arg = 1,
    .cb = read_option,
};

int slurm_spank_init(spank_t spank, int argc, char **argv) {
    /* sbatch and salloc see only options that are registered here, not a spank_options table. */
    return spank_option_register(spank, &option) == ESPANK_SUCCESS ? 0 : -1;
}

int slurm_spank_init_post_opt(spank_t spank, int argc, char **argv) {
    int submitting = spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_ALLOCATOR;
    if (!request || !submitting) return 0;
    return spank_job_control_setenv(spank, "GPUCHECK", request, 1) == ESPANK_SUCCESS ? 0 : -1;
}
