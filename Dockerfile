# One image for the server and the workers. See docs/operations.md.
FROM python:3.13-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git \
    && rm -rf /var/lib/apt/lists/*

COPY requirements/runtime.txt /tmp/
RUN pip install --no-cache-dir --requirement /tmp/runtime.txt
COPY . /tmp/ferrum
RUN pip install --no-cache-dir --no-deps /tmp/ferrum && rm -rf /tmp/ferrum

# Give it the id of whoever owns the repositories, or git will refuse them.
ARG USER_ID=1000
RUN useradd --create-home --uid "$USER_ID" ferrum \
    && install --directory --owner ferrum --mode 700 /data /home/ferrum/.cache
USER ferrum
WORKDIR /home/ferrum
ENV FERRUM_HOME=/data
VOLUME /data

EXPOSE 7430 7431
ENTRYPOINT ["ferrum"]
CMD ["serve", "--http", "0.0.0.0:7430", "--grpc", "0.0.0.0:7431"]
