from google.protobuf.timestamp_pb2 import Timestamp

from ferrum.api.memory.v1.memories_pb2 import NewMemory


def day(number):
    moment = Timestamp()
    moment.FromJsonString(f"2024-03-{number:02}T12:00:00Z")
    return moment


async def store_all(memory, texts, **fields):
    stored = await memory.store_memories(memories=[NewMemory(text=t) for t in texts], **fields)
    return list(stored.ids)


async def found(memory, query, **fields):
    return [result.text for result in (await memory.search_memories(query=query, **fields)).results]


async def listed(memory, **fields):
    return [one.text for one in (await memory.list_memories(**fields)).memories]


def files_with(folder, text):
    files = (file for file in folder.rglob("*") if file.is_file())
    return [file.name for file in files if text.encode() in file.read_bytes()]
