"""The lock that serializes the use of PyTensor across threads."""

import threading

# Neither PyTensor's compiler nor a function that it compiled is thread-safe.
PYTENSOR_LOCK = threading.RLock()
