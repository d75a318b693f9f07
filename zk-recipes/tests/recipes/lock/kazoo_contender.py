"""Runs kazoo's locks. It reads "verb [class] [extra patterns...]" and answers with one line."""
import sys

from kazoo.client import KazooClient
from kazoo.exceptions import KazooException

client = KazooClient(hosts=sys.argv[1])
client.start()
path = sys.argv[2]
lock = None

for line in sys.stdin:
    verb, *words = line.split()
    try:
        if verb == "new":
            lock = getattr(client, words[0])(path, extra_lock_patterns=words[1:])
            answer = "ok"
        elif verb == "try":
            answer = lock.acquire(blocking=False)
        else:
            answer = lock.release()
    except KazooException as error:
        answer = type(error).__name__
    print(answer, flush=True)

client.stop()
