"""Modal's two gRPC services, by the protocol that its SDK ships."""

import asyncio
import inspect
from functools import partial
from uuid import uuid4

from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from modal_proto import api_pb2 as api
from modal_proto import task_command_router_pb2 as router

from tests.hosted.cloud import TOKEN, Refused

SERVICES = (*api.DESCRIPTOR.services_by_name.values(), *router.DESCRIPTOR.services_by_name.values())


def as_labels(tags):
    return {tag.tag_name: tag.tag_value for tag in tags}


class ModalStandIn:
    """Each method with a capitalised name answers that call, with the fields of its response."""

    def __init__(self, cloud):
        self.cloud = cloud
        self.url = None
        self.images = {}
        self.published = {}
        self.with_entrypoint = set()
        self.by_idempotency_key = {}

    def __mapping__(self):
        return {
            f"/{service.full_name}/{method.name}": Handler(
                partial(self.answer, method),
                Cardinality.UNARY_STREAM if method.server_streaming else Cardinality.UNARY_UNARY,
                method.input_type._concrete_class,
                method.output_type._concrete_class,
            )
            for service in SERVICES
            for method in service.methods
            if hasattr(self, method.name)
        }

    async def answer(self, method, stream):
        if stream.metadata.get("x-modal-token-secret", TOKEN) != TOKEN:
            raise GRPCError(Status.UNAUTHENTICATED, "Token not found")
        answer = getattr(self, method.name)(await stream.recv_message(), stream.metadata)
        response = method.output_type._concrete_class
        if method.server_streaming:
            async for fields in answer:
                await stream.send_message(response(**fields))
        else:
            fields = await answer if inspect.isawaitable(answer) else answer
            await stream.send_message(response(**fields))

    def rented(self, id):
        if id not in self.cloud.running:
            raise GRPCError(Status.NOT_FOUND, "no such sandbox")
        return self.cloud.running[id]

    def AuthTokenGet(self, request, metadata):
        return {"token": "e30.eyJleHAiOjk5OTk5OTk5OTl9.x"}

    def AppGetOrCreate(self, request, metadata):
        return {"app_id": "ap-evalyard"}

    def EnvironmentGetOrCreate(self, request, metadata):
        settings = {"image_builder_version": "2025.06"}
        return {"environment_id": "en-main", "metadata": {"name": "main", "settings": settings}}

    def ImageGetOrCreate(self, request, metadata):
        base = request.image.dockerfile_commands[0].removeprefix("FROM ")
        id = f"im-{uuid4().hex}"
        if base == "base":
            base = self.images[request.image.base_images[0].image_id]
        self.images[id] = None if not base or base.startswith("python:") else base
        if "ENTRYPOINT []" not in request.image.dockerfile_commands:
            self.with_entrypoint.add(id)
        return {"image_id": id, "result": {"status": api.GenericResult.GENERIC_STATUS_SUCCESS}}

    def ImageFromId(self, request, metadata):
        return {"image_id": request.image_id}

    def ImagePublish(self, request, metadata):
        self.published[request.tag] = request.image_id
        return {}

    def ImageGetByTag(self, request, metadata):
        if request.tag not in self.published:
            raise GRPCError(Status.NOT_FOUND, "no such image")
        return {"image_id": self.published[request.tag]}

    async def SandboxCreateV2(self, request, metadata):
        wanted, key = request.definition, metadata["x-idempotency-key"]
        if self.images[wanted.image_id] == "custom" and wanted.image_id in self.with_entrypoint:
            raise GRPCError(Status.FAILED_PRECONDITION, "its entrypoint has exited")
        try:
            rented = self.by_idempotency_key.get(key) or await self.cloud.create(
                f"sb-{uuid4().hex}",
                as_labels(request.tags),
                self.images[wanted.image_id],
                wanted.timeout_secs,
                wanted.network_access.network_access_type != api.NetworkAccess.BLOCKED,
                (wanted.resources.milli_cpu / 1000 or None, wanted.resources.memory_mb or None),
            )
        except Refused as error:
            raise GRPCError(Status.NOT_FOUND, str(error)) from None
        self.by_idempotency_key[key] = rented
        if self.cloud.loses_answer():
            raise GRPCError(Status.UNAVAILABLE, "timed out")
        access = {"url": self.url, "jwt": "e30.e30.x"}
        return {"sandbox_id": rented.id, "task_id": rented.id, "command_router_access": access}

    def SandboxListPage(self, request, metadata):
        found = self.cloud.find(as_labels(request.tags))
        return {"sandboxes": [{"sandbox": {"id": rented.id}} for rented in found]}

    def SandboxTagsGetV2(self, request, metadata):
        labels = self.rented(request.sandbox_id).labels
        return {"tags": [{"tag_name": name, "tag_value": value} for name, value in labels.items()]}

    async def SandboxTerminateV2(self, request, metadata):
        await self.cloud.destroy(self.rented(request.sandbox_id).id)
        return {}

    async def TaskSnapshotFilesystem(self, request, metadata):
        id = f"im-{uuid4().hex}"
        self.images[id] = await self.cloud.snapshot(request.task_id)
        return {"image_id": id}

    def TaskExecStart(self, request, metadata):
        self.cloud.start(
            self.rented(request.task_id).id,
            request.command_args,
            {k: v for source in request.secret_sources for k, v in source.env.contents.items()},
            root=True,
            wants_stdin=True,
            limit=request.timeout_secs,
            name=request.exec_id,
        )
        return {}

    def TaskExecStdinWrite(self, request, metadata):
        process = self.cloud.processes[request.exec_id]
        process.stdin += request.data
        if request.eof:
            process.stdin_closed.set()
        return {}

    async def TaskExecStdioRead(self, request, metadata):
        is_stdout = request.file_descriptor == router.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDOUT
        async for stream, data in self.cloud.processes[request.exec_id].output():
            if data and (stream == "stdout") == is_stdout:
                yield {"data": data}

    async def TaskExecWait(self, request, metadata):
        return {"code": await asyncio.shield(self.cloud.processes[request.exec_id].exit_code)}
