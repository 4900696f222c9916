//! The plugin's calls, as the fault plan knows them.

use ringlab_fake_machine::Call;

ringlab_fake_net::plugin_calls! {
    "coll_net":
    REDUCE_SUPPORT = "reduceSupport",
    IALLREDUCE = "iallreduce" + moving_data,
    IALLGATHER = "iallgather" + moving_data,
    IREDUCESCATTER = "ireducescatter" + moving_data,
    CLOSE_COLL = "closeColl",
}
