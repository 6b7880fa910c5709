/* A small Jacobi sweep with a barrier after each step, like the inner loop of many solvers. */
enum { SIDE = 128, STEPS = 400 };
static double grids[2][SIDE][SIDE];

int main(void)
{
    grids[0][SIDE / 2][SIDE / 2] = 1;
#pragma omp parallel
    for (int step = 0; step < STEPS; step++) {
        double(*from)[SIDE] = grids[step % 2], (*to)[SIDE] = grids[1 - step % 2];
#pragma omp for
        for (int row = 1; row < SIDE - 1; row++)
            for (int column = 1; column < SIDE - 1; column++)
                to[row][column] = (from[row - 1][column] + from[row + 1][column]
                                   + from[row][column - 1] + from[row][column + 1]) / 4;
    }
    return grids[0][SIDE / 2][SIDE / 2] < 0;
}
