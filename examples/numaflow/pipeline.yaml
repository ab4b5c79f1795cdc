# An unmodified Numaflow pipeline. Run it with:
#   waybill run pipeline.yaml --function map-headers='python3 headers.py'
#   curl -k -H "X-My-Header: test-value" -d hello https://localhost:8443/vertices/in
apiVersion: numaflow.numaproj.io/v1alpha1
kind: Pipeline
metadata:
  name: shop-headers
spec:
  vertices:
    - name: in
      source:
        http: {}
    - name: read-header
      scale:
        min: 1
      udf:
        container:
          image: registry.example/shop/map-headers:v1
    - name: out
      sink:
        log: {}
  edges:
    - from: in
      to: read-header
    - from: read-header
      to: out
