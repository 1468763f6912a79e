// A prepared row of DeltaNet is its queries and then its note, as the journal keeps it: keys, values, and each value
// head's decay and rate.

layout(constant_id = 1) const uint WIDTH = 1;
layout(constant_id = 2) const uint KEY_HEADS = 1;
layout(constant_id = 3) const uint VALUE_HEADS = 1;

const uint CHANNELS = (2 * KEY_HEADS + VALUE_HEADS) * WIDTH;
const uint PREPARED_COLS = CHANNELS + 2 * VALUE_HEADS;
