// What a stage needs and preserves. The checker reasons from these, never from names.
#pragma once

namespace aggrex {

struct Traits {
  // The stage commutes with a weighted sum, or is one.
  bool linear = false;
  // Adding one vector to every client adds it to the result, so whole models can stand in for
  // differences and come out unrounded.
  bool shift_equivariant = false;
  // It bounds, compresses or adds noise, which would ruin whole models.
  bool needs_deltas = false;
  // It moves the base, so there must be one.
  bool needs_base = false;
  // It refuses a value without float tensors.
  bool needs_floats = false;
  // It carries server state, or each client's own, from round to round.
  bool learns = false;
  bool keeps_client_state = false;

  // After it, no client's norm passes a bound; or a norm may be larger than before it.
  bool bounds_norm = false;
  bool raises_norm = false;
  // The expected output is not the input.
  bool biased = false;

  // The server half must see single clients; or from here on only their sum exists.
  bool needs_single_clients = false;
  bool hides_clients = false;
  // Admit and Accumulate each get all clients in one call, in id order, and nothing is merged.
  bool cohort = false;
  // Across processes its sum takes several exchanges, so message files cannot carry it.
  bool interactive = false;
  // Work ends here in a message, which Admit opens.
  bool encodes = false;

  // Its result is differentially private, so nothing else that depends on clients may be released.
  bool adds_noise = false;
  // It enforces a privacy budget, so its state must live in a file.
  bool needs_ledger = false;

  // For a reducer: it uses the clients' weights.
  bool weighted = false;
  // It copes with the empty views of clients that hold only some tensors.
  bool takes_partial_clients = false;
};

}  // namespace aggrex
