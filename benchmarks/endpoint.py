"""A chat endpoint on loopback that answers "case n" rightly, except when n is a multiple of ten.

It reads HTTP by hand so as to take almost none of the CPU that is being measured.
"""

import asyncio
import json
import re
import socket
import sys

LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
CASE = re.compile(rb"case (\d+)")


def completion(number):
    text = f"the answer is {number}" if number % 10 else "I do not know"
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": {"role": "assistant", "content": text},
    }
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    reply = {"id": "1", "object": "chat.completion", "created": 1, "model": "mock"}
    body = json.dumps(reply | {"choices": [choice], "usage": usage}).encode()
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % len(body) + body


async def serve(listener, delay):
    async def converse(reader, writer):
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(LENGTH.search(head)[1]))
                if delay:
                    await asyncio.sleep(delay)
                writer.write(completion(int(CASE.search(body)[1])))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    server = await asyncio.start_server(converse, sock=listener, backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    asyncio.run(serve(listener, delay=float(sys.argv[1])))
