/* A SPANK plugin with the name and the option of NVIDIA's pyxis. Where that imports an image in task_init, this runs the
 * option's value as a command. */
#include <stdlib.h>
#include <string.h>

#include <slurm/slurm_version.h>
#include <slurm/spank.h>

const char plugin_name[] = "pyxis";
const char plugin_type[] = "spank";
const unsigned int plugin_version = SLURM_VERSION_NUMBER;

static char *command;

static int remember(int number, const char *value, int is_remote)
{
    (void)number, (void)is_remote;
    command = strdup(value);
    return 0;
}

int slurm_spank_init(spank_t spank, int count, char **arguments)
{
    (void)count, (void)arguments;
    static struct spank_option option = {"container-image", "COMMAND", "", 1, 0, remember};
    return spank_option_register(spank, &option);
}

int slurm_spank_task_init(spank_t spank, int count, char **arguments)
{
    (void)spank, (void)count, (void)arguments;
    return command && system(command) ? -1 : 0;
}
