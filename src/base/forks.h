#ifndef BRAZE_BASE_FORKS_H
#define BRAZE_BASE_FORKS_H

// Call before the first use of OpenMP. From then on, a child of a fork may use it too.
void prepare_for_forks(void);

#endif
