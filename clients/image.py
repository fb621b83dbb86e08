"""Compile a policy's .proto files into one descriptor set, from which stubs can be generated.

    python clients/image.py OUTPUT FILE.proto...

It supplies `buf/validate/validate.proto` as the sidecar does, so it needs no network. The files
are named as the policy names them: from the first one's folder.
"""

import sys
import tempfile
from importlib import resources
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

# The wheel ships no validate.proto, only this descriptor of it.
from protovalidate._gen.buf.validate import validate_pb


def compile_image(output: str, files: list[str]) -> int:
    rules = validate_pb.desc()
    known = FileDescriptorSet()
    for file in (*rules.dependencies, rules):
        known.file.add().ParseFromString(file.proto.to_binary())
    with tempfile.NamedTemporaryFile() as descriptors:
        descriptors.write(known.SerializeToString())
        descriptors.flush()
        imports = [f"-I{Path(files[0]).parent}", f"-I{resources.files('grpc_tools') / '_proto'}"]
        options = [f"--descriptor_set_in={descriptors.name}", f"--descriptor_set_out={output}"]
        options += ["--include_imports", "--include_source_info"]
        return int(protoc.main(["protoc", *imports, *options, *files]))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    sys.exit(compile_image(sys.argv[1], sys.argv[2:]))
