/* What a list costs on `dc`. */
#include "model/control.h"
#include "verbs/counted_lists.h"

static struct device_work count_work(void)
{
    struct mlx5_model_counts counts = mlx5_model_count();
    return (struct device_work){counts.requests, counts.doorbells, counts.completions};
}

TEST(a_list_takes_few_doorbells)
{
    check_counted_lists(side, count_work, true);
}
