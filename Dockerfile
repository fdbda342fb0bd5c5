FROM python:3.11-slim AS build
RUN python -m venv --without-pip /opt/toolway
WORKDIR /src
COPY requirements.txt ./
RUN pip --python /opt/toolway/bin/python install --no-cache-dir -r requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY gateway gateway
COPY tools/shop.yaml tools/
RUN pip --python /opt/toolway/bin/python install --no-cache-dir --no-deps .

FROM python:3.11-slim
COPY --from=build /opt/toolway /opt/toolway
ENV PATH=/opt/toolway/bin:$PATH
WORKDIR /etc/toolway
USER 10001:10001
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=3s --start-period=10s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/readyz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["toolway"]
CMD ["serve", "--host", "0.0.0.0"]
