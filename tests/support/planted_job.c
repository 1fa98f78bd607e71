/* planted_job.py's loop for MPI, with its faults slow, sleep and stop: planted_job FOLDER. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void wake(int number) {}

static void plant(int rank) {
    char fault[32] = "";
    int culprit = -1;
    FILE *file = fopen("fault", "r");
    fscanf(file, "%31s %d", fault, &culprit);
    fclose(file);
    if (culprit != rank || !strcmp(fault, "none")) return;
    fclose(fopen("planted", "w"));
    if (!strcmp(fault, "slow")) usleep(250000);
    if (!strcmp(fault, "sleep")) sleep(3600);
    if (!strcmp(fault, "stop")) raise(SIGSTOP);
}

int main(int argc, char **argv) {
    int rank, one = 1, sum;
    char name[32];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    signal(SIGUSR1, wake);
    chdir(argv[1]);
    sprintf(name, "pid.%d", rank);
    FILE *file = fopen(name, "w");
    fprintf(file, "%d", getpid());
    fclose(file);
    for (long step = 0;; step++) {
        plant(rank);
        usleep(20000);
        MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        if (rank == 0 && step % 5 == 0) printf("step %ld at %ld\n", step, (long)time(NULL));
        fflush(stdout);
    }
}
