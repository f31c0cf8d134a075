# Build it from the root of the checkout: docker build -f infra/kubernetes/Dockerfile .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY events events
COPY functions functions
COPY internal internal
COPY shared shared
ARG TARGETOS TARGETARCH VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -tags grpcnotrace -ldflags "-s -w -X main.version=$VERSION" -o /muster ./cmd/muster

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /muster /usr/local/bin/muster
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/muster"]
CMD ["serve", "--listen=:8080"]
