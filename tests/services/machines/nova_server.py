"""Real Nova on a loopback port, with its fake compute driver. Run by the Python that has Nova.

It prints the port, and ends with its standard input. Nova's own fixtures stand in for Keystone,
Glance and Neutron.
"""

import os
import sys
import threading
import unittest
from wsgiref.simple_server import WSGIRequestHandler, make_server

from nova.tests.functional.integrated_helpers import _IntegratedTestBase


class Quiet(WSGIRequestHandler):
    def log_message(self, *_):
        pass


class Cloud(_IntegratedTestBase):
    def _setup_compute_service(self):
        self.flags(compute_driver="fake.MediumFakeDriver", allow_resize_to_same_host=True)
        return self._start_compute("compute")

    def serve(self):
        api = self.api_fixture.app()

        def as_admin(environ, respond):
            environ["HTTP_X_AUTH_USER"], environ["HTTP_X_ROLES"] = "admin", "reader,member,admin"
            environ["HTTP_X_AUTH_PROJECT_ID"] = self.api_fixture.project_id
            return api(environ, respond)

        server = make_server("127.0.0.1", 0, as_admin, handler_class=Quiet)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.write(1, b"%d\n" % server.server_port)
        sys.stdin.read()
        server.shutdown()


if __name__ == "__main__":
    unittest.TextTestRunner().run(Cloud("serve"))
    os._exit(0)
