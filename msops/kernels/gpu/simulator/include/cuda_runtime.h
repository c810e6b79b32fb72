// Nothing to add: language.h precedes every kernel.
