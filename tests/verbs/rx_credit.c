/* The receive credits of rc and dc, with the test as the sender. */
#include "../unit/unit.h"

#include "link/common/rx_credit.h"

#include <stdlib.h>

enum { WINDOW_MAX = 64, BUDGET = 128, LINKS = 40 };

typedef unsigned share_rule(const struct rx_credit *credit);

struct sender {
    struct rx_credit books; /* at the receiver */
    unsigned credits;
};

static struct rx_credit_pool pool;

static int empty_pool(void **state)
{
    (void)state;
    pool = (struct rx_credit_pool){.window_max = WINDOW_MAX, .budget = BUDGET};
    return 0;
}

static void sender_open(struct sender *sender)
{
    rx_credit_open(&sender->books, &pool);
    sender->credits = rx_credit_grant(&sender->books);
}

static void send_messages(struct sender *sender, unsigned count, bool wants_more, share_rule *share)
{
    struct rx_credit *books = &sender->books;
    for (; count; count--) {
        assert_int_not_equal(sender->credits--, 0);
        assert_true(rx_credit_spend(books, 0, share(books)));
        if (wants_more)
            rx_credit_widen(books, rx_credit_gain(books, 2 * books->window, share(books)));
        if (rx_credit_due(books))
            sender->credits += rx_credit_grant(books);
    }
}

static void a_message_without_credit_is_refused(void **state)
{
    (void)state;
    struct sender sender;
    rx_credit_open(&sender.books, &pool);
    assert_false(rx_credit_spend(&sender.books, 0, WINDOW_MAX));
    assert_int_equal(rx_credit_grant(&sender.books), RX_WINDOW_MIN);
    for (unsigned i = 0; i < RX_WINDOW_MIN; i++) {
        assert_int_equal(rx_credit_due(&sender.books), i >= 2);
        assert_true(rx_credit_spend(&sender.books, 0, WINDOW_MAX));
    }
    assert_false(rx_credit_spend(&sender.books, 0, WINDOW_MAX));
}

static void only_borrowed_credits_can_be_returned(void **state)
{
    (void)state;
    struct sender sender;
    sender_open(&sender);
    rx_credit_widen(&sender.books, 12);
    assert_false(rx_credit_spend(&sender.books, 12, WINDOW_MAX)); /* it has not been told of them */
    rx_credit_grant(&sender.books);
    assert_false(rx_credit_spend(&sender.books, 13, WINDOW_MAX));
    assert_false(rx_credit_spend(&sender.books, UINT8_MAX, WINDOW_MAX));
    assert_true(rx_credit_spend(&sender.books, 12, WINDOW_MAX));
    assert_int_equal(sender.books.window, RX_WINDOW_MIN);
    assert_int_equal(pool.borrowers + rx_credit_lent(&pool), 0);
}

static void idle_links_take_nothing_from_a_busy_one(void **state)
{
    (void)state;
    struct sender senders[LINKS];
    for (size_t i = 0; i < LINKS; i++)
        sender_open(&senders[i]);
    send_messages(&senders[0], 10, true, rx_credit_share_of_busy);
    assert_int_equal(senders[0].books.window, WINDOW_MAX);
}

static void a_wide_window_shrinks_when_more_links_come(void **state)
{
    (void)state;
    struct sender senders[16];
    sender_open(&senders[0]);
    send_messages(&senders[0], 10, true, rx_credit_share_of_all);
    assert_int_equal(senders[0].books.window, WINDOW_MAX);
    for (size_t i = 1; i < COUNT_OF(senders); i++)
        sender_open(&senders[i]);
    send_messages(&senders[0], 2 * WINDOW_MAX, true, rx_credit_share_of_all);
    assert_int_equal(senders[0].books.window, BUDGET / COUNT_OF(senders));
}

static void no_sender_starves_and_the_budget_holds(void **state)
{
    (void)state;
    struct sender senders[LINKS];
    for (size_t i = 0; i < LINKS; i++)
        sender_open(&senders[i]);
    unsigned seed = 1;
    for (int step = 0; step < 100000; step++) {
        struct sender *sender = &senders[rand_r(&seed) % LINKS];
        int choice = rand_r(&seed) % 16;
        if (choice) {
            send_messages(sender, 1, choice < 4, rx_credit_share_of_busy);
        } else {
            rx_credit_close(&sender->books);
            sender_open(sender);
        }
        assert_int_equal(sender->credits + sender->books.owed, sender->books.window);
        assert_in_range(sender->books.window, RX_WINDOW_MIN, WINDOW_MAX);
        assert_true(rx_credit_lent(&pool) <= BUDGET);
    }
    for (size_t i = 0; i < LINKS; i++)
        rx_credit_close(&senders[i].books);
    assert_int_equal(pool.windows + pool.promised + pool.borrowers, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_message_without_credit_is_refused, empty_pool),
        cmocka_unit_test_setup(only_borrowed_credits_can_be_returned, empty_pool),
        cmocka_unit_test_setup(idle_links_take_nothing_from_a_busy_one, empty_pool),
        cmocka_unit_test_setup(a_wide_window_shrinks_when_more_links_come, empty_pool),
        cmocka_unit_test_setup(no_sender_starves_and_the_budget_holds, empty_pool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
