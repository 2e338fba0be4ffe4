-- Not unique: a card from an old image may use a sequence again, for a batch with another root.
CREATE INDEX batch_by_place ON batch (node, epoch, sequence);
